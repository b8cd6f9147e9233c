//! The volumes of claims, as folders on the shared file system.

use davit_sdk::*;
use davit_slurm_protocol::login::Call;

use crate::Slurm;
use crate::site::Site;

impl Volumes for Slurm {
    /// A folder has every access mode, and no size but the account's quota.
    fn create(request: VolumeRequest) -> Result<VolumeOutcome> {
        if let Some((name, _)) = request.parameters.first() {
            return Err(Error::unsupported(format!(
                "a folder has no parameters: remove `{name}` from the StorageClass"
            )));
        }
        let site = Site::load()?;
        let call = Call::CreateVolume { volume_dir: site.options.volume_dir.clone(), name: request.name };
        site.call(call).map(|()| VolumeOutcome::default())
    }

    fn delete(name: String) -> Result<VolumeOutcome> {
        let site = Site::load()?;
        site.call(Call::DeleteVolume { volume_dir: site.options.volume_dir.clone(), name })
            .map(|()| VolumeOutcome::default())
    }

    fn list() -> Result<Vec<String>> {
        let site = Site::load()?;
        site.call(Call::ListVolumes { volume_dir: site.options.volume_dir.clone() })
    }
}
