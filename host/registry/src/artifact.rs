//! The layout: a manifest with a Wasm configuration, and the component as its one layer.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use davit_config::Remote;
use davit_model::Description;
use oci_client::annotations::{
    ORG_OPENCONTAINERS_IMAGE_DESCRIPTION, ORG_OPENCONTAINERS_IMAGE_TITLE, ORG_OPENCONTAINERS_IMAGE_VERSION,
};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, WASM_LAYER_MEDIA_TYPE};
use serde::{Deserialize, Serialize};
use serde_json::json;
use wit_component::DecodedWasm;

use crate::cosign::{Keys, Signature};
use crate::digest::digest;

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";

/// All that is needed to check a component again with no registry.
#[derive(Serialize, Deserialize)]
pub struct PulledComponent {
    pub(crate) manifest: String,
    pub(crate) signature: Option<Signature>,
    #[serde(skip)]
    pub component: Bytes,
}

impl PulledComponent {
    /// The manifest's, which is what a reference pins and a signature covers.
    pub fn digest(&self) -> String {
        digest(self.manifest.as_bytes())
    }

    pub(crate) fn is_whole(&self, remote: &Remote) -> bool {
        remote.reference.digest().is_none_or(|pinned| pinned == self.digest())
            && component_layer(&self.manifest).is_ok_and(|layer| layer.digest == digest(&self.component))
    }

    /// With no keys, nothing is asked of it.
    pub(crate) fn satisfies(&self, keys: Option<&Keys>) -> bool {
        keys.is_none_or(|keys| self.signature.as_ref().is_some_and(|signature| keys.accept(signature, &self.digest())))
    }
}

pub fn component_layer(manifest: &str) -> Result<OciDescriptor> {
    let advice = format!("push one with `davit push`, or with oras as FILE:{LAYER_TYPE}");
    let manifest: OciImageManifest =
        serde_json::from_str(manifest).ok().with_context(|| format!("it is an index, not a component; {advice}"))?;
    let is_wasm = |layer: &OciDescriptor| [LAYER_TYPE, WASM_LAYER_MEDIA_TYPE].contains(&layer.media_type.as_str());
    let mut layers = manifest.layers.into_iter().filter(is_wasm);
    let layer = layers.next().with_context(|| format!("it holds no Wasm component; {advice}"))?;
    ensure!(layers.next().is_none(), "it holds several Wasm layers, and a provider is one; {advice}");
    Ok(layer)
}

/// The configuration and the manifest for a component. Neither holds the time, so that pushing a component again
/// gives the same digest and keeps its signatures.
pub fn describe(component: &[u8], about: &Description) -> Result<(Bytes, Bytes)> {
    let DecodedWasm::Component(resolve, world) = wit_component::decode(component)? else {
        bail!("it is a WIT package, not a component");
    };
    let world = &resolve.worlds[world];
    let [imports, exports] = [&world.imports, &world.exports]
        .map(|items| items.keys().map(|key| resolve.name_world_key(key)).collect::<Vec<_>>());
    let layer_digest = digest(component);
    let config = json!({
        "created": "1970-01-01T00:00:00Z",
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [layer_digest],
        "component": {"imports": imports, "exports": exports},
    })
    .to_string();
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": OCI_IMAGE_MEDIA_TYPE,
        "config": {"mediaType": CONFIG_TYPE, "digest": digest(config.as_bytes()), "size": config.len()},
        "layers": [{
            "mediaType": LAYER_TYPE,
            "digest": layer_digest,
            "size": component.len(),
            "annotations": {ORG_OPENCONTAINERS_IMAGE_TITLE: format!("{}.wasm", about.name)},
        }],
        "annotations": {
            ORG_OPENCONTAINERS_IMAGE_VERSION: about.version,
            ORG_OPENCONTAINERS_IMAGE_DESCRIPTION: about.summary,
        },
    });
    Ok((config.into(), manifest.to_string().into()))
}
