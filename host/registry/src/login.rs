//! A registry's credential, from where `docker login` keeps it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use davit_config::files;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

const DOCKER_HUB: &str = "https://index.docker.io/v1/";
const HELPER_TIME: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Entry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

/// An entry of `auths`, or a helper's answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub enum Login {
    Ready(RegistryAuth),
    /// A refresh token for the registry's token service, as `az acr login` leaves.
    IdentityToken(String),
}

const ANONYMOUS: Login = Login::Ready(RegistryAuth::Anonymous);

pub async fn find(registry: &str) -> Result<Login> {
    let Some(path) = config_file().filter(|path| path.exists()) else { return Ok(ANONYMOUS) };
    let found = async { Config::parse(&files::read_text(&path)?)?.credential(registry).await };
    found.await.with_context(|| format!("reading the credential for {registry} from {}", path.display()))
}

fn config_file() -> Option<PathBuf> {
    let folder = files::folder_from_env("DOCKER_CONFIG").or_else(|| Some(std::env::home_dir()?.join(".docker")))?;
    Some(folder.join("config.json"))
}

impl Config {
    fn parse(text: &str) -> Result<Self> {
        // The parser's own message could quote a password.
        serde_json::from_str(if text.trim().is_empty() { "{}" } else { text })
            .map_err(|error| anyhow!("it is not Docker's JSON at line {}, column {}", error.line(), error.column()))
    }

    async fn credential(&self, registry: &str) -> Result<Login> {
        let helper = for_registry(&self.cred_helpers, registry).unwrap_or(&self.creds_store);
        match for_registry(&self.auths, registry).map(Entry::credential).transpose()? {
            None | Some(Login::Ready(RegistryAuth::Anonymous)) if !helper.is_empty() => {
                ask_helper(helper, registry).await?.credential()
            }
            written => Ok(written.unwrap_or(ANONYMOUS)),
        }
    }
}

/// Keys may be URLs, and Docker Hub goes by several names.
fn for_registry<'a, T>(entries: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    let host = |key: &str| {
        let host = key.trim().rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
        match host.to_lowercase() {
            hub if hub == "index.docker.io" || hub == "registry-1.docker.io" => "docker.io".to_owned(),
            other => other,
        }
    };
    entries
        .get(registry)
        .or_else(|| entries.iter().find(|(key, _)| host(key) == host(registry)).map(|(_, entry)| entry))
}

impl Entry {
    fn credential(&self) -> Result<Login> {
        Ok(match self {
            _ if !self.registrytoken.is_empty() => Login::Ready(RegistryAuth::Bearer(self.registrytoken.clone())),
            _ if !self.identitytoken.is_empty() => Login::IdentityToken(self.identitytoken.clone()),
            // This is how a helper returns an identity token.
            _ if self.username == "<token>" => Login::IdentityToken(self.password.clone()),
            _ => Login::Ready(self.user_and_password()?),
        })
    }

    fn user_and_password(&self) -> Result<RegistryAuth> {
        if self.auth.is_empty() {
            let given = !self.username.is_empty();
            return Ok(if given {
                RegistryAuth::Basic(self.username.clone(), self.password.clone())
            } else {
                RegistryAuth::Anonymous
            });
        }
        let pair = BASE64_STANDARD.decode(self.auth.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        // `echo USER:PASSWORD | base64` leaves a newline.
        let pair = pair.as_deref().and_then(|pair| pair.trim_end_matches(['\r', '\n']).split_once(':'));
        let (user, password) = pair.context("its `auth` is not USER:PASSWORD in Base64; run `docker login` again")?;
        Ok(RegistryAuth::Basic(user.into(), password.into()))
    }
}

async fn ask_helper(helper: &str, registry: &str) -> Result<Entry> {
    let program = format!("docker-credential-{helper}");
    let mut command = tokio::process::Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run its helper {program}"))?;
    if let Some(mut input) = child.stdin.take() {
        // A helper that exits without reading says why in its status.
        let _ = input.write_all(if registry == "docker.io" { DOCKER_HUB } else { registry }.as_bytes()).await;
    }
    let output = tokio::time::timeout(HELPER_TIME, child.wait_with_output()).await;
    let output = output.with_context(|| format!("{program} did not answer"))??;
    if output.stdout.starts_with(b"credentials not found") {
        return Ok(Entry::default());
    }
    ensure!(output.status.success(), "`{program} get` failed ({})", output.status);
    serde_json::from_slice(&output.stdout).ok().with_context(|| format!("{program} did not answer in JSON"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_credential_goes_only_to_its_own_registry() {
        let text = r#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOnA6dwo="},
            "HTTP://A.example:5000/v2": {"username": "a", "password": "b"},
            "empty.example": {}
        }}"#;
        let config = Config::parse(text).unwrap();
        let basic = |user: &str, password: &str| Login::Ready(RegistryAuth::Basic(user.into(), password.into()));
        assert_eq!(config.credential("docker.io").await.unwrap(), basic("hub", "p:w"));
        assert_eq!(config.credential("a.example:5000").await.unwrap(), basic("a", "b"));
        for other in ["a.example", "a.example:500", "b.a.example:5000", "empty.example"] {
            assert_eq!(config.credential(other).await.unwrap(), ANONYMOUS);
        }
        let from_helper: Entry = serde_json::from_str(r#"{"Username": "<token>", "Secret": "t"}"#).unwrap();
        assert_eq!(from_helper.credential().unwrap(), Login::IdentityToken("t".into()));
    }

    #[test]
    fn a_damaged_file_is_not_quoted() {
        let error = Config::parse(r#"{"auths": {"a.example": "hunter2"}}"#).err().unwrap().to_string();
        assert!(error.contains("line 1") && !error.contains("hunter2"), "{error}");
    }
}
