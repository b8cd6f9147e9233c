//! Who a container's processes appear to be. Outside their user namespace they are always the account.

use std::fs;

use anyhow::{Context, Result};
use davit_slurm_protocol::spec::Security;
use rustix::process::{getgid, getuid};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

/// As containerd has them.
const DEFAULT_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP \
    NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE";

#[derive(Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

impl User {
    pub fn account() -> Self {
        Self { uid: getuid().as_raw(), gid: getgid().as_raw(), home: "/tmp".into() }
    }

    /// `of_image` is the image's `USER[:GROUP]`, by name or number.
    pub fn wanted(security: &Security, of_image: &str) -> Result<Self> {
        let read = |file| fs::read_to_string(file).unwrap_or_default();
        Self::look_up(security, of_image, &read("/etc/passwd"), &read("/etc/group"))
    }

    fn look_up(security: &Security, of_image: &str, passwd: &str, groups: &str) -> Result<Self> {
        let (user, group) = match security.user {
            Some(uid) => (&*uid.to_string(), ""),
            None if of_image.is_empty() => ("0", ""),
            None => of_image.split_once(':').unwrap_or((of_image, "")),
        };
        let (uid, fields) =
            find(passwd, user).with_context(|| format!("the image's /etc/passwd has no user {user:?}"))?;
        let gid = match security.group {
            Some(gid) => gid,
            None if group.is_empty() => fields.get(3).and_then(|gid| gid.parse().ok()).unwrap_or(0),
            None => find(groups, group).with_context(|| format!("the image's /etc/group has no group {group:?}"))?.0,
        };
        Ok(Self { uid, gid, home: fields.get(5).copied().unwrap_or("/").into() })
    }
}

/// The number that a name or a number stands for, and the fields of its line if it has one.
fn find<'a>(table: &'a str, key: &str) -> Option<(u32, Vec<&'a str>)> {
    let mut lines = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    let fields = lines.find(|fields| [fields.first(), fields.get(2)].contains(&Some(&key))).unwrap_or_default();
    Some((fields.get(2).copied().unwrap_or(key).parse().ok()?, fields))
}

/// The capabilities count only within the container's own namespaces.
pub fn limit_capabilities(security: &Security) -> Result<()> {
    let set =
        |names: &mut dyn Iterator<Item = &str>| names.filter_map(CapabilitySet::from_name).collect::<CapabilitySet>();
    let named = |list: &[String]| set(&mut list.iter().map(String::as_str));
    let has_all = |list: &[String]| list.iter().any(|name| name == "ALL");
    let base = match (has_all(&security.drop_capabilities), has_all(&security.add_capabilities)) {
        (true, _) => CapabilitySet::empty(),
        (false, true) => CapabilitySet::all(),
        (false, false) => set(&mut DEFAULT_CAPABILITIES.split_whitespace()),
    };
    let kept = (base | named(&security.add_capabilities)) - named(&security.drop_capabilities);
    for (_, capability) in CapabilitySet::all().difference(kept).iter_names() {
        match remove_capability_from_bounding_set(capability) {
            // The kernel is older than the capability.
            Err(rustix::io::Errno::INVAL) => {}
            removed => removed?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_outranks_the_image() {
        let (passwd, groups) = ("root:x:0:0::/root:/bin/sh\napp:x:10:11::/home/app:/bin/sh\n", "staff:x:50:\n");
        for (user, group, of_image, expected) in [
            (None, None, "", Some((0, 0, "/root"))),
            (None, None, "app", Some((10, 11, "/home/app"))),
            (None, None, "10:staff", Some((10, 50, "/home/app"))),
            (Some(7), None, "app:staff", Some((7, 0, "/"))),
            (None, Some(8), "app:staff", Some((10, 8, "/home/app"))),
            (None, None, "stranger", None),
        ] {
            let found = User::look_up(&Security { user, group, ..Security::default() }, of_image, passwd, groups).ok();
            assert_eq!(found, expected.map(|(uid, gid, home)| User { uid, gid, home: home.into() }), "{of_image}");
        }
    }
}
