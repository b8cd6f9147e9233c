//! Looking up a container's user in its image.
//!
//! Podman adds the image's groups only if it is given no primary group, and Kubernetes decides the two apart. Where
//! they disagree, the provider reads the image's files itself. It also does so to report the user, since Podman does not
//! say which IDs it chose.

use std::collections::BTreeSet;

use davit_sdk::*;

use crate::names::Names;
use crate::translate::accounts::{Account, image_view};
use crate::translate::image::LocalImage;
use crate::translate::nesting::clean;
use crate::translate::security;
use crate::{Podman, api, archive};

/// An image never changes.
const LIFETIME_MS: u32 = 7 * 24 * 3_600_000;

/// The container's settings, with the groups that Podman would get wrong spelt out.
pub fn settle_groups(id: &WorkloadId, container: &Container, image: &LocalImage) -> Result<Security> {
    let mut settled = container.security.clone();
    let account =
        || account(id, &container.name, &image.id, &security::user_name(&container.security, &image.config.user));
    match (settled.run_as_group, pods::strict_groups(&id.uid).unwrap_or(false)) {
        (Some(_), false) => settled.groups.extend(account()?.further_groups),
        (None, true) => settled.run_as_group = Some(account()?.primary_group),
        (Some(_), true) | (None, false) => {}
    }
    Ok(settled)
}

/// Whether the container would get an empty `HOME`, since its user has no account. runc makes that `/` by itself.
pub fn lacks_home(id: &WorkloadId, container: &Container, image: &LocalImage, runtime: &str) -> Result<bool> {
    let has_own_accounts = container.mounts.iter().any(|mount| matches!(&*clean(&mount.path), "/etc" | "/etc/passwd"));
    if !runtime.ends_with("crun") || has_own_accounts {
        return Ok(false);
    }
    match account(id, &container.name, &image.id, &security::user_name(&container.security, &image.config.user)) {
        // Files that cannot be read are no reason not to start.
        Err(error) if error.kind == ErrorKind::Invalid => Ok(false),
        found => found.map(|account| account.uid.is_none()),
    }
}

impl Users for Podman {
    fn read(id: WorkloadId, container: String, instance: u32) -> Result<Option<ContainerUser>> {
        let Some(inspected) = api::inspect(&Names::of(&id).instance(&container, instance))? else { return Ok(None) };
        let mut parts = inspected.config.user.split(':');
        let (user, group) = (parts.next().unwrap_or_default(), parts.next().and_then(|group| group.parse().ok()));
        let account = || account(&id, &container, &inspected.image, user);
        let (uid, gid, from_image) = match (user.parse().ok(), group) {
            (Some(uid), Some(gid)) => (Some(uid), gid, Vec::new()),
            (None, Some(gid)) => (account()?.uid, gid, Vec::new()),
            (uid, None) => account().map(|it| (uid.or(it.uid), it.primary_group, it.further_groups))?,
        };
        let added = inspected.host_config.group_add.iter().flatten().filter_map(|group| group.parse().ok());
        let groups: BTreeSet<_> = added.chain(from_image).chain([gid]).collect();
        Ok(uid.map(|uid| ContainerUser { uid, gid, groups: groups.into_iter().collect() }))
    }
}

fn account(id: &WorkloadId, container: &str, image_id: &str, user: &str) -> Result<Account> {
    let key = format!("user/{image_id}/{user}");
    if let Some(account) = cache::get(&key) {
        return Ok(account);
    }
    // Not the container itself, whose mounts could stand in for the image's files.
    let view = api::create(&image_view(id, container, image_id))?;
    let files =
        archive::text(&view, "/etc/passwd").and_then(|passwd| Ok((passwd, archive::text(&view, "/etc/group")?)));
    // Without force this fails if the view has gone, in which case its files only seemed to be missing.
    api::change(&api::container("DELETE", &view, ""))?;
    let (passwd, group) = files.map_err(|error| error.context("looking up the user in the image"))?;
    let account = Account::find(user, &passwd, &group);
    cache::set(&key, &account, LIFETIME_MS);
    Ok(account)
}
