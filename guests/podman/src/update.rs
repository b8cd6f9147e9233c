//! Replacing the files of a running pod's volumes.

use davit_sdk::*;

use crate::names::Names;
use crate::translate::files::{self, Listing};
use crate::translate::layout;
use crate::{Podman, api, archive};

impl Update for Podman {
    fn files(id: WorkloadId, volumes: Vec<Volume>) -> Result<()> {
        // Without the infra container the volume is not mounted, and Secrets would land on the disk beneath it.
        let Some(infra) = api::inspect(&Names::of(&id).infra())?.filter(api::Inspected::is_alive) else {
            return Ok(());
        };
        let group = pods::fs_group(&id.uid);
        for volume in &volumes {
            let VolumeSource::Files(wanted) = &volume.source else { continue };
            let root = layout::files(&volume.name);
            let changes = files::changes(&root, &listing(&infra.id, &root)?, wanted, group, host::now());
            if !changes.write.is_empty() {
                archive::put(&infra.id, "/", &changes.write)?;
            }
            for path in &changes.remove {
                archive::remove(&infra.id, path)?;
            }
        }
        Ok(())
    }

    fn spec(_: Workload) -> Result<()> {
        Err(Error::unsupported("the host applies changes to this provider's containers one by one"))
    }
}

fn listing(infra: &str, root: &str) -> Result<Listing> {
    let mut listing = Listing::new();
    archive::read(infra, root, |entry| {
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        // Each path starts with the volume's own name.
        if let [_, name] = path.trim_end_matches('/').split('/').collect::<Vec<_>>()[..] {
            let target = entry.link_name_bytes().map(|target| String::from_utf8_lossy(&target).into_owned());
            listing.insert(name.to_owned(), target);
        }
        Ok(true)
    })?;
    Ok(listing)
}
