//! Matching a pod's pull secrets to an image, as the kubelet's keyring does.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use davit_lifecycle::ImageName;
use davit_model::RegistryCredential;
use serde_json::{Map, Value};

use crate::sources::Object;

const DOCKER_HUB_KEY: &str = "index.docker.io";
/// For all of a pod's pull secrets together. The keyring is searched once for each container.
const MAX_BYTES: usize = 1 << 20;
/// Each is a pull to try.
const MAX_CREDENTIALS: usize = 32;

#[derive(Clone)]
struct Entry {
    username: String,
    password: String,
    auth: String,
}

#[derive(Default)]
pub(super) struct Keyring {
    /// By registry and path, most specific first.
    entries: Vec<(String, Entry)>,
    unusable: Vec<String>,
    bytes: usize,
}

impl Keyring {
    pub fn add(&mut self, name: &str, secret: Option<&Object>) {
        let size = secret.map_or(0, |secret| secret.data.values().map(Vec::len).sum());
        let Some(entries) = secret.filter(|_| self.bytes + size <= MAX_BYTES).and_then(parse) else {
            return self.unusable.push(name.to_owned());
        };
        self.bytes += size;
        self.entries.extend(entries.into_iter().map(|(key, entry)| (normalised(&key), entry)));
        self.entries.sort_by(|(a, _), (b, _)| b.cmp(a));
    }

    pub fn unusable(&self) -> &[String] {
        &self.unusable
    }

    /// Most specific first.
    pub fn credentials(&self, image: &str) -> Vec<RegistryCredential> {
        let Ok(image) = ImageName::parse(image) else { return Vec::new() };
        let any_matches = self.entries.iter().any(|(key, _)| matches(key, &image));
        let falls_back = |key: &str| !any_matches && image.registry == "docker.io" && key == DOCKER_HUB_KEY;
        let matching = self.entries.iter().filter(|(key, _)| matches(key, &image) || falls_back(key));
        matching.filter_map(|(_, entry)| credential(entry.clone(), &image.registry)).take(MAX_CREDENTIALS).collect()
    }
}

fn parse(secret: &Object) -> Option<Vec<(String, Entry)>> {
    let json = |key| serde_json::from_slice::<Value>(secret.data.get(key)?).ok();
    let logins = match secret.secret_type.as_str() {
        "kubernetes.io/dockerconfigjson" => field(&json(".dockerconfigjson")?, "auths").cloned().unwrap_or_default(),
        "kubernetes.io/dockercfg" => json(".dockercfg")?,
        _ => return None,
    };
    let logins: Option<Map<_, _>> = serde_json::from_value(logins).ok()?;
    let entry = |login: &Value| {
        let text = |name| field(login, name).and_then(Value::as_str).unwrap_or_default().to_owned();
        Entry { username: text("username"), password: text("password"), auth: text("auth") }
    };
    Some(logins.into_iter().flatten().map(|(key, login)| (key, entry(&login))).collect())
}

/// Go ignores the case of a field's name, and takes `null` for a field that was left out.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let mut fields = object.as_object()?.iter();
    fields.find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null()).map(|(_, value)| value)
}

/// `auth` wins, and its password may hold colons.
fn credential(entry: Entry, server: &str) -> Option<RegistryCredential> {
    let (username, password) = if entry.auth.is_empty() {
        (entry.username, entry.password)
    } else {
        let encoded: String = entry.auth.chars().filter(|c| !c.is_whitespace() && *c != '=').collect();
        let pair = String::from_utf8(STANDARD_NO_PAD.decode(encoded).ok()?).ok()?;
        pair.split_once(':').map(|(username, password)| (username.to_owned(), password.to_owned()))?
    };
    Some(RegistryCredential { server: server.to_owned(), username, password })
}

fn normalised(key: &str) -> String {
    let key = key.trim();
    let key = key.strip_prefix("https://").or_else(|| key.strip_prefix("http://")).unwrap_or(key);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    match path.strip_prefix("v1/").or_else(|| path.strip_prefix("v2/")).unwrap_or(path) {
        "" => host.to_owned(),
        path => format!("{host}/{path}"),
    }
}

fn matches(key: &str, image: &ImageName) -> bool {
    let (registry, path) = key.split_once('/').unwrap_or((key, ""));
    let (pattern, wanted_port) = registry.rsplit_once(':').unwrap_or((registry, ""));
    let (host, port) = image.registry.rsplit_once(':').unwrap_or((&image.registry, ""));
    wanted_port == port
        && image.repository.starts_with(path)
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| glob(pattern, label))
}

fn glob(pattern: &str, label: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = label.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)).is_some_and(|rest| rest.ends_with(last))
}
