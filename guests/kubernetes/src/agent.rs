//! The `davit-agent` that this provider embeds, and the ConfigMaps in which all of a namespace's pods find it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davit_sdk::*;
use serde_json::{Value, json};

use crate::api::{ApiRequest, Remote};
use crate::remote_pod::Object;

/// The file that runs the agent, from within its folder.
pub const LOADER_NAME: &str = "davit-agent";
/// Go's name for it.
pub const ARCHITECTURE: &str = env!("AGENT_ARCHITECTURE");

static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/davit-agent"));
static LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));
const VERSION: &str = env!("AGENT_DIGEST");
const LABEL: &str = "davit.dev/agent";
/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 1_000_000;

/// It is not if the provider was built on a machine that cannot make static Linux programs.
pub fn is_embedded() -> bool {
    !PROGRAM.is_empty()
}

fn name(part: usize) -> String {
    format!("davit-agent-{VERSION}-{part}")
}

/// A volume's source, which holds the loader and the parts.
pub fn projection() -> Value {
    let parts = 0..PROGRAM.len().div_ceil(PART_BYTES);
    let sources: Value = parts.map(|part| json!({"configMap": {"name": name(part)}})).collect();
    json!({"sources": sources, "defaultMode": 0o555})
}

/// They are never deleted, because counting their users would rewrite megabytes for each pod.
pub fn upload(remote: &Remote) -> Result<()> {
    let listed = remote.get("configmaps").query("labelSelector", format!("{LABEL}={VERSION}")).metadata_only();
    let present: Vec<Object> = listed.all()?;
    for (part, bytes) in PROGRAM.chunks(PART_BYTES).enumerate() {
        if present.iter().any(|object| object.metadata.name == name(part)) {
            continue;
        }
        let mut data = json!({part.to_string(): STANDARD.encode(bytes)});
        if part == 0 {
            data[LOADER_NAME] = STANDARD.encode(LOADER).into();
        }
        let labels = json!({LABEL: VERSION, "app.kubernetes.io/managed-by": "davit"});
        let mut object = json!({"metadata": {"name": name(part), "labels": labels}, "immutable": true});
        object["binaryData"] = data;
        remote.create("configmaps", &object)?;
    }
    Ok(())
}
