//! Start-up scripts, in ConfigMaps that are named by their content.
//!
//! Pods with equal scripts share one. Each puts a label on it, and the last to take its label off deletes it.

use davit_sdk::*;
use serde_json::{Value, json};

use crate::api::{ApiRequest, Remote};
use crate::config::Config;
use crate::marks::{self, Marks};
use crate::remote_pod::Object;

pub const FOLDER: &str = "/davit-scripts";
pub const ANNOTATION: &str = "kubernetes.davit.dev/script";
const USER: &str = "user.davit.dev/";

/// The function keeps the command's arguments from the script, whose variables and folder still reach the command.
const BOOT: &str = r#"set -eu
if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi
davit_script() { . /davit-scripts/script; }
davit_script
exec "$@"
"#;
const PREFER_BASH: &str = r#"if [ -z "${BASH_VERSION-}" ] && command -v bash >/dev/null; then exec bash "$0" "$@"; fi
"#;

pub struct Script {
    boot: String,
    text: String,
    /// The pod asked for it, rather than the operator.
    pub is_pods_own: bool,
}

impl Script {
    pub fn new(text: &str, config: &Config, is_pods_own: bool) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Self { boot: format!("{}{BOOT}", if config.shell.is_some() { "" } else { PREFER_BASH }), text, is_pods_own }
    }

    /// The pod's annotation wins, even if empty; then the configured ConfigMap; then the configured text.
    pub fn choose(remote: &Remote, workload: &Workload) -> Result<Option<Self>> {
        let (config, own) = (&remote.config, workload.annotation(ANNOTATION));
        let text = match (own, &config.script_config_map) {
            (Some(text), _) => text.to_owned(),
            (None, Some(reference)) => read_config_map(remote, reference)?,
            (None, None) => config.script.clone().unwrap_or_default(),
        };
        Ok((!text.trim().is_empty()).then(|| Self::new(&text, config, own.is_some())))
    }

    pub fn name(&self) -> String {
        format!("davit-script-{}", marks::digest(&[&marks::owner(), &self.boot, &self.text]))
    }

    pub fn hold(&self, remote: &Remote, marks: &Marks) -> Result<()> {
        let labels = json!({marks::OWNER: marks::owner(), format!("{USER}{}", marks.key): ""});
        let object = json!({
            "metadata": {"name": self.name(), "labels": labels},
            "immutable": true,
            "data": {"boot": self.boot, "script": self.text},
        });
        // The patch carries the data too, so that an object of this name with other contents is refused, not run.
        let exists = remote.post("configmaps", &object).unless(&["AlreadyExists"])?.is_some()
            || remote.patch("configmaps", &self.name(), &object).if_present()?.is_some();
        exists
            .then_some(())
            .ok_or_else(|| Error::unavailable("the script's ConfigMap was being deleted").with_retry_after_ms(100))
    }
}

pub fn release(remote: &Remote, marks: &Marks) -> Result<()> {
    let label = format!("{USER}{}", marks.key);
    for Object { metadata } in remote.get("configmaps").query("labelSelector", &label).metadata_only().all()? {
        let is_shared = metadata.labels.keys().any(|key| key.starts_with(USER) && *key != label);
        // Either change holds only if nobody has come or gone meanwhile, so the last user always knows that it is.
        let unchanged = json!({"resourceVersion": metadata.resource_version});
        let request = if is_shared {
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "labels": {&label: null}}});
            remote.patch("configmaps", &metadata.name, &patch)
        } else {
            remote.delete("configmaps", &metadata.name).json(&json!({"preconditions": unchanged}))
        };
        if request.unless(&["Conflict", "NotFound"])?.is_none() {
            return release(remote, marks);
        }
    }
    Ok(())
}

/// Only the data is read, because managed fields may hold what is not valid JSON.
#[derive(serde::Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: Value,
}

pub fn read_config_map(remote: &Remote, reference: &str) -> Result<String> {
    let (name, key) = reference.split_once('/').map_or((reference, None), |(name, key)| (name, Some(key)));
    // An operator can mend either fault, so the pod waits.
    let fault = |why: &str| Error::unavailable(format!("setting `script-config-map`: remote ConfigMap {name} {why}"));
    let response = remote.get("configmaps").segment(name).if_present()?.ok_or_else(|| fault("does not exist"))?;
    let ConfigMap { data } = response.json()?;
    let only = || data.as_object().filter(|data| data.len() == 1)?.values().next();
    let text = key.map_or_else(only, |key| data.get(key)).and_then(Value::as_str);
    text.map(str::to_owned).ok_or_else(|| fault("has no such key, or several keys: name one as NAME/KEY"))
}
