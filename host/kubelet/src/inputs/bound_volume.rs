//! A claim's PersistentVolume, as a provider is given it.

use davit_lifecycle::{PROVISIONED_DRIVER, supports};
use davit_model::{HostPath, OtherVolume, ProviderInfo, VolumeSource};
use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolume, PersistentVolumeSpec, Volume};
use serde_json::{Value, json};

const GROUP_ANNOTATION: &str = "pv.beta.kubernetes.io/gid";
/// The older form of `mountOptions`, which the kubelet still prefers.
const OPTIONS_ANNOTATION: &str = "volume.beta.kubernetes.io/mount-options";

/// Where a source names its Secret and that Secret's namespace, best first.
const SECRET_PLACES: [(&str, &str); 5] = [
    ("/secretName", "/secretNamespace"),
    ("/secretRef/name", "/secretRef/namespace"),
    ("/nodeStageSecretRef/name", "/nodeStageSecretRef/namespace"),
    ("/nodePublishSecretRef/name", "/nodePublishSecretRef/namespace"),
    ("/volumeAttributes/secretName", "/volumeAttributes/secretNamespace"),
];

#[derive(Debug)]
pub(crate) struct BoundVolume {
    /// The PersistentVolume's name.
    pub name: String,
    pub read_only: bool,
    pub is_block: bool,
    /// Its access mode is `ReadWriteOncePod`.
    pub is_for_one_pod: bool,
    pub node_affinity: Option<NodeSelector>,
    /// A group that the pod's processes must have, to use it.
    pub group: Option<u32>,
    /// The source's field in the PersistentVolume, and that field's value.
    kind: String,
    source: Value,
    mount_options: Vec<String>,
}

impl BoundVolume {
    /// `wanted` is the pod's volume that claims it.
    pub fn new(wanted: &Volume, volume: PersistentVolume) -> Self {
        let annotations = volume.metadata.annotations.unwrap_or_default();
        let spec = volume.spec.unwrap_or_default();
        let (kind, source) = source_of(&spec);
        let listed = annotations.get(OPTIONS_ANNOTATION).map_or(spec.mount_options, |text| Some(vec![text.clone()]));
        let options = listed.iter().flatten().flat_map(|entry| entry.split(',')).map(str::trim);
        let (read_only_options, mount_options): (Vec<_>, _) =
            options.filter(|option| !option.is_empty()).map(str::to_owned).partition(|option| option == "ro");
        Self {
            name: volume.metadata.name.unwrap_or_default(),
            read_only: wanted.persistent_volume_claim.as_ref().is_some_and(|claim| claim.read_only == Some(true))
                || source["readOnly"] == true
                || !read_only_options.is_empty(),
            is_block: spec.volume_mode.as_deref() == Some("Block"),
            is_for_one_pod: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod"),
            node_affinity: spec.node_affinity.and_then(|affinity| affinity.required),
            group: annotations.get(GROUP_ANNOTATION).and_then(|group| group.parse().ok()),
            kind,
            source,
            mount_options,
        }
    }

    /// The namespace, if it gives one, and the name of the Secret that the volume signs in with.
    pub fn secret(&self) -> Option<(Option<&str>, &str)> {
        let text = |pointer| self.source.pointer(pointer)?.as_str().filter(|text| !text.is_empty());
        SECRET_PLACES.into_iter().find_map(|(name, namespace)| Some((text(namespace), text(name)?)))
    }

    /// The error names what the provider lacks.
    pub fn check_support(&self, provider: &ProviderInfo) -> Result<(), String> {
        let kind = self.kind.as_str();
        let (feature, is_like_inline) = match kind {
            // A provider that takes a pod's own hostPath may count on the allowance that guards it, or copy the pod's
            // field, which here is a claim. So `volume.host-path` is not enough.
            "hostPath" => ("claim.host-path".to_owned(), false),
            "csi" if self.source["driver"] == PROVISIONED_DRIVER => ("claim.provisioned".to_owned(), false),
            _ => (format!("claim.{kind}"), true),
        };
        let lacks = |field: &str, feature: &str| {
            let (provider, name) = (&provider.description.name, &self.name);
            format!("provider {provider} does not support spec.{field} of PersistentVolume {name} (feature {feature})")
        };
        if !(supports(provider, &feature) || is_like_inline && supports(provider, &format!("volume.{kind}"))) {
            return Err(lacks(kind, &feature));
        }
        if self.mount_options.is_empty() {
            Ok(())
        } else if kind == "hostPath" {
            Err(format!("PersistentVolume {} has spec.mountOptions, which a hostPath cannot have", self.name))
        } else if supports(provider, "claim.mount-options") {
            Ok(())
        } else {
            Err(lacks("mountOptions", "claim.mount-options"))
        }
    }

    /// Without its Secret.
    pub fn source(&self) -> VolumeSource {
        if self.kind == "hostPath" {
            let text = |field: &str| self.source[field].as_str().unwrap_or_default().to_owned();
            return VolumeSource::HostPath(HostPath { path: text("path"), kind: text("type") });
        }
        let mut fields = self.source.as_object().cloned().unwrap_or_default();
        fields.insert("readOnly".into(), self.read_only.into());
        if !self.mount_options.is_empty() {
            fields.insert("mountOptions".into(), json!(self.mount_options));
        }
        let json = Value::Object(fields).to_string();
        VolumeSource::Other(OtherVolume { kind: self.kind.clone(), json, secret: Vec::new() })
    }
}

/// The source is the one object in a spec that is not about capacity or binding.
fn source_of(spec: &PersistentVolumeSpec) -> (String, Value) {
    let rest = PersistentVolumeSpec { capacity: None, claim_ref: None, node_affinity: None, ..spec.clone() };
    let Value::Object(fields) = json!(rest) else { return ("unknown".into(), Value::Null) };
    fields.into_iter().find(|(_, value)| value.is_object()).unwrap_or_else(|| ("unknown".into(), Value::Null))
}

#[cfg(test)]
mod tests {
    use davit_model::{Capabilities, Description, Polling, Profile};
    use serde_json::from_value;

    use super::*;

    fn bound(spec: Value) -> BoundVolume {
        let wanted = from_value(json!({"name": "v", "persistentVolumeClaim": {"claimName": "c"}})).unwrap();
        BoundVolume::new(&wanted, from_value(json!({"metadata": {"name": "pv"}, "spec": spec})).unwrap())
    }

    fn is_supported(spec: &Value, features: &str) -> bool {
        let profile = Profile {
            features: features.split(' ').map(Into::into).collect(),
            endpoints: Vec::new(),
            files: Vec::new(),
            os: "linux".into(),
            deduplicates: true,
            backend_restarts: true,
            backend_probes: true,
            polling: Polling { changing_ms: 0, resting_ms: 0, batch: 1, per_minute: 0 },
        };
        let description =
            Description { name: "test".into(), version: "1".into(), summary: String::new(), settings: Vec::new() };
        let provider =
            ProviderInfo { description, profile, capabilities: Capabilities::default(), digest: String::new() };
        bound(spec.clone()).check_support(&provider).is_ok()
    }

    #[test]
    fn a_pods_own_kind_of_volume_serves_for_a_claim_unless_it_needs_more_care() {
        let share = json!({"azureFile": {"secretName": "s", "shareName": "a"}});
        let path = json!({"hostPath": {"path": "/"}});
        let provisioned = json!({"csi": {"driver": PROVISIONED_DRIVER, "volumeHandle": "h"}});
        let options = json!({"nfs": {"server": "s", "path": "/"}, "mountOptions": ["hard"]});
        for (spec, enough, too_little) in [
            (share, "volume.azureFile", "volume.csi"),
            (path, "claim.host-path", "volume.*"),
            (provisioned, "claim.provisioned", "volume.* claim.csi"),
            (options, "claim.nfs claim.mount-options", "claim.nfs"),
        ] {
            assert!(is_supported(&spec, enough) && !is_supported(&spec, too_little), "{spec}");
        }
    }

    #[test]
    fn the_source_carries_its_options_and_ro_among_them_makes_it_read_only() {
        let volume = bound(json!({
            "capacity": {"storage": "1Gi"},
            "claimRef": {"name": "c"},
            "nfs": {"server": "s", "path": "/"},
            "mountOptions": ["hard, ro", "nfsvers=4"],
        }));
        let VolumeSource::Other(OtherVolume { kind, json, .. }) = volume.source() else { panic!("not other") };
        let expected = json!({"server": "s", "path": "/", "readOnly": true, "mountOptions": ["hard", "nfsvers=4"]});
        assert_eq!((kind.as_str(), serde_json::from_str::<Value>(&json).unwrap()), ("nfs", expected));
        assert!(volume.read_only);
    }
}
