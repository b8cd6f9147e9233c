//! Recognising, among a pod's volumes, those that `Volumes::create` made.

use serde::Deserialize;

use crate::{Error, Volume, VolumeSource};

const DRIVER: &str = "volumes.davit.dev";

/// A volume that a provider made for a claim. Check its marks before mounting it: it may be another node's.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProvisionedVolume {
    driver: String,
    /// As in the `VolumeRequest`, unless an administrator wrote the PersistentVolume: then it can be any text.
    #[serde(rename = "volumeHandle")]
    pub name: String,
    #[serde(default)]
    pub read_only: bool,
}

impl Volume {
    pub fn provisioned(&self) -> Option<ProvisionedVolume> {
        let VolumeSource::Other(other) = &self.source else { return None };
        let source: ProvisionedVolume = serde_json::from_str(&other.json).ok()?;
        (other.kind == "csi" && source.driver == DRIVER).then_some(source)
    }

    /// Words an error as the kubelet does when it cannot mount this volume. The host then tries again.
    pub fn failed_mount(&self, cause: Error) -> Error {
        cause.context(format!("MountVolume.SetUp failed for volume \"{}\" ", self.name)).with_reason("FailedMount")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::OtherVolume;

    #[test]
    fn another_drivers_volume_is_not_taken_for_one() {
        let name = |driver: &str| {
            let json = format!(r#"{{"driver": "{driver}", "volumeHandle": "pvc-1"}}"#);
            let source = VolumeSource::Other(OtherVolume { kind: "csi".into(), json, secret: Vec::new() });
            Volume { name: "data".into(), source }.provisioned().map(|volume| volume.name)
        };
        assert_eq!([name(DRIVER), name("disk.csi.azure.com")], [Some("pvc-1".into()), None]);
    }
}
