//! ACI's kube-proxy extension, which lets a group in a subnet reach Services, and so the cluster's DNS.
//!
//! The extension signs in to the API server itself. It gets a credential that the operator made for it, never Davit's.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use davit_sdk::*;
use serde_json::{Value, json};

use crate::service::is_windows;

const DIR: &str = "kube-proxy-dir";
const FILES: [&str; 2] = ["token", "ca.crt"];
/// What Microsoft's provider sends, whatever the cluster's version.
const KUBE_VERSION: &str = "v1.9.10";

pub const MISSING: &str = "pods in the subnet cannot reach Services or the cluster's DNS without ACI's kube-proxy; \
                           give the node the settings `kube-proxy-dir` and `master-uri`";

pub fn settings() -> Vec<Setting> {
    vec![
        Setting::path(DIR, "Folder with the `token` and `ca.crt` that kube-proxy in each group signs in with"),
        Setting::text("master-uri", "The API server's URL, as pods in the subnet reach it").env(["MASTER_URI"]),
        Setting::text("cluster-cidr", "The range of the cluster's pods, for kube-proxy")
            .env(["CLUSTER_CIDR"])
            .default_to("10.240.0.0/16"),
    ]
}

fn can_run(settings: &Settings) -> Result<bool> {
    Ok(settings.get("subnet").is_some() && !is_windows(settings)?)
}

/// Whether the node's groups could have the extension, and do not.
pub fn is_missing(settings: &Settings) -> Result<bool> {
    Ok(can_run(settings)? && settings.get(DIR).is_none())
}

/// The files to ask the host for. Fails if the extension is asked for and cannot be made.
pub fn files(settings: &Settings) -> Result<Vec<String>> {
    let Some(folder) = settings.get(DIR) else { return Ok(Vec::new()) };
    if !can_run(settings)? {
        return Err(Error::invalid(format!("setting `{DIR}` needs a Linux node with the setting `subnet`")));
    }
    settings.require("master-uri")?;
    Ok(FILES.iter().map(|name| format!("{}/{name}", folder.trim_end_matches('/'))).collect())
}

pub fn extension(settings: &Settings) -> Result<Option<Value>> {
    let [token, authority] = &files(settings)?[..] else { return Ok(None) };
    let uri = settings.require("master-uri")?;
    let server = if uri.contains("://") { uri.into() } else { format!("https://{uri}") };
    let cluster = json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(read(authority)?)});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "davit", "cluster": cluster}],
        "users": [{"name": "davit", "user": {"token": String::from_utf8_lossy(&read(token)?).trim()}}],
        "contexts": [{"name": "davit", "context": {"cluster": "davit", "user": "davit"}}],
        "current-context": "davit",
    });
    Ok(Some(json!({"name": "kube-proxy", "properties": {
        "extensionType": "kube-proxy",
        "version": "1.0",
        "settings": {"clusterCidr": settings.require("cluster-cidr")?, "kubeVersion": KUBE_VERSION},
        "protectedSettings": {"kubeConfig": BASE64_STANDARD.encode(kubeconfig.to_string())},
    }})))
}

/// Errors are `denied`, since the pod is not at fault and can start once the operator has mended the file.
fn read(path: &str) -> Result<Vec<u8>> {
    let content = host::open_file(path)?.map(|file| file.read_to_end(1 << 20)).transpose();
    let content = content.map_err(|error| Error::denied(error.message).context(path))?;
    let missing = || Error::denied(format!("{path} is missing or empty; check the setting `{DIR}`"));
    content.filter(|content| !content.is_empty()).ok_or_else(missing)
}
