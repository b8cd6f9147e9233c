//! Simulated volumes. One exists only as its PersistentVolume, and holds nothing.

use davit_sdk::*;

use crate::Sim;

impl Volumes for Sim {
    fn create(request: VolumeRequest) -> Result<VolumeOutcome> {
        match request.parameters.first() {
            None => Ok(VolumeOutcome::default()),
            Some((key, message)) if key == "create-error" => Err(Error::unavailable(message)),
            Some((key, _)) => {
                Err(Error::unsupported(format!("StorageClass parameter `{key}` is unknown; there is create-error")))
            }
        }
    }

    fn delete(_name: String) -> Result<VolumeOutcome> {
        Ok(VolumeOutcome::default())
    }

    fn list() -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
