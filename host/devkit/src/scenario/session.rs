//! Recording calls as they are made, for a caller that has no scenario to begin with.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use davit_config::ProviderSpec;
use davit_registry::Loader;
use davit_sandbox::{Component, Provider};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::file::{self, Scenario};
use super::prune::prune;
use super::record::{Recording, check_destination};
use super::{play, shorthand};

pub struct Session {
    /// A scenario's steps come one at a time, so its calls do too.
    recording: tokio::sync::Mutex<Recording>,
    /// Pods that have appeared since the last call.
    new_pods: parking_lot::Mutex<Vec<(String, Value)>>,
    component: Arc<Component>,
    path: PathBuf,
}

impl Session {
    pub async fn begin(
        loader: &Loader,
        spec: &ProviderSpec,
        live: Arc<Provider>,
        (cluster, node): (&str, &str),
        path: &Path,
    ) -> Result<Self> {
        check_destination(path)?;
        let (component, config) = loader.load(spec).await?;
        let mut scenario = Scenario::default();
        scenario.name = Some(format!("the contract, as Davit {} recorded it", env!("CARGO_PKG_VERSION")));
        (scenario.cluster, scenario.node) = (cluster.into(), node.into());
        let recording = Recording::begin(&loader.sandbox, &component, config, live, &scenario).await?.into();
        Ok(Self { recording, new_pods: parking_lot::Mutex::default(), component, path: path.into() })
    }

    pub fn add_pod(&self, uid: &str, pod: Value) {
        self.new_pods.lock().push((uid.into(), pod));
    }

    /// Has `make` do the call that `name` and `arguments` describe. It must not be cancelled once `make` has begun.
    pub async fn call<T: Serialize>(
        &self,
        name: &str,
        mut arguments: Value,
        make: impl AsyncFnOnce(&Provider) -> davit_model::Result<T>,
    ) -> davit_model::Result<T> {
        let mut recording = self.recording.lock().await;
        for (uid, pod) in std::mem::take(&mut *self.new_pods.lock()) {
            recording.add_pod(&uid, pod);
        }
        let advance = format!("{}ms", recording.keep_time().as_millis());
        let result = make(&recording.provider).await;
        respell(&mut arguments);
        let written = result.as_ref().map(shorthand::write).map_err(Clone::clone);
        recording.add_step(json!({ "advance": advance, "call": name, "with": arguments }), Some(written));
        result
    }

    /// Writes the file. The inner result says whether it can be replayed.
    pub async fn finish(self, loader: &Loader) -> Result<Result<()>> {
        let replay = async |text: &str| {
            for scenario in file::parse(text)? {
                play(&loader.sandbox, &self.component, &self.component.description().name, &scenario).await?;
            }
            anyhow::Ok(())
        };
        // JSON is YAML, and is quicker to write.
        let replays = async |recording: &Value| replay(&recording.to_string()).await.is_ok();
        let text = serde_saphyr::to_string(&prune(self.recording.into_inner().finish()?, replays).await)?;
        std::fs::write(&self.path, &text).with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(replay(&text).await)
    }
}

/// Writes as a scenario does the two things that serde does not: the pod's IP as a variable, and a file's text.
fn respell(value: &mut Value) {
    if let Some(variable) = value.get_mut("value").filter(|variable| *variable == "PodIp") {
        *variable = json!({ "pod-ip": null });
    }
    if let Some(content) = value.get_mut("content")
        && let Some(text) = Vec::deserialize(&*content).ok().and_then(|bytes| String::from_utf8(bytes).ok())
    {
        *content = text.into();
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(respell),
        Value::Array(items) => items.iter_mut().for_each(respell),
        _ => {}
    }
}
