//! Looking up a container's user in its image.
//!
//! Podman adds the image's groups only if it is given no primary group, and Kubernetes decides the two apart. Where
//! they disagree, the provider reads the image's files itself.

use davit_sdk::*;

use crate::translate::accounts::{Account, image_view};
use crate::translate::image::LocalImage;
use crate::translate::security;
use crate::{api, archive};

/// An image never changes.
const LIFETIME_MS: u32 = 7 * 24 * 3_600_000;

/// The container's settings, with the groups that Podman would get wrong spelt out.
pub fn settle_groups(id: &WorkloadId, container: &Container, image: &LocalImage) -> Result<Security> {
    let mut settled = container.security.clone();
    match (settled.run_as_group, pods::strict_groups(&id.uid).unwrap_or(false)) {
        (Some(_), false) => settled.groups.extend(account(id, container, image)?.further_groups),
        (None, true) => settled.run_as_group = Some(account(id, container, image)?.primary_group),
        (Some(_), true) | (None, false) => {}
    }
    Ok(settled)
}

fn account(id: &WorkloadId, container: &Container, image: &LocalImage) -> Result<Account> {
    let user = security::user_name(&container.security, &image.config.user);
    let key = format!("account/{}/{user}", image.id);
    if let Some(account) = cache::get(&key) {
        return Ok(account);
    }
    // Not the container itself, whose mounts could stand in for the image's files.
    let view = api::create(&image_view(id, &container.name, &image.id))?;
    let files =
        archive::text(&view, "/etc/passwd").and_then(|passwd| Ok((passwd, archive::text(&view, "/etc/group")?)));
    // Without force this fails if the view has gone, in which case its files only seemed to be missing.
    api::change(&api::container("DELETE", &view, ""))?;
    let (passwd, group) = files.map_err(|error| error.context("looking up the user in the image"))?;
    let account = Account::find(&user, &passwd, &group);
    cache::set(&key, &account, LIFETIME_MS);
    Ok(account)
}
