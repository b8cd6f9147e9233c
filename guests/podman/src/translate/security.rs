//! A container's security context.

use std::collections::BTreeSet;

use davit_sdk::pods::Confinement;
use davit_sdk::{Container, Security};
use serde_json::{Value, json};

/// What every Podman grants unless its operator has chosen otherwise.
const COMMON_CAPABILITIES: [&str; 11] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// What containerd grants besides.
const FURTHER_CAPABILITIES: [&str; 3] = ["AUDIT_WRITE", "MKNOD", "NET_RAW"];

pub fn fields(container: &Container, image_user: &str, seccomp_dir: &str, confinement: Option<&Confinement>) -> Value {
    let security = &container.security;
    let seccomp = match (security.seccomp.as_str(), security.seccomp.strip_prefix("Localhost/")) {
        (_, Some(profile)) => format!("{seccomp_dir}/{profile}"),
        ("RuntimeDefault", _) => String::new(),
        _ => "unconfined".into(),
    };
    let apparmor = confinement.and_then(|confinement| match confinement.apparmor.as_str() {
        "Unconfined" => Some("unconfined"),
        other => other.strip_prefix("Localhost/"),
    });
    let selinux = confinement.iter().flat_map(|confinement| &confinement.selinux);
    let selinux = selinux.map(|(part, value)| format!("{part}:{value}"));
    json!({
        "user": user(security, image_user),
        "groups": security.groups.iter().map(u32::to_string).collect::<Vec<_>>(),
        "manage_password": false,
        "umask": "0022",
        "privileged": security.privileged,
        "no_new_privileges": security.no_new_privileges,
        "read_only_filesystem": security.read_only_root,
        "read_write_tmpfs": false,
        "seccomp_profile_path": seccomp,
        "apparmor_profile": apparmor,
        "selinux_opts": selinux.collect::<Vec<_>>(),
    })
}

/// A name or a number. The kubelet passes on no group that the image's `USER` names.
pub fn user_name(security: &Security, image_user: &str) -> String {
    let from_image = || image_user.split(':').next().filter(|name| !name.is_empty()).unwrap_or("0").to_owned();
    security.run_as_user.map_or_else(from_image, |user| user.to_string())
}

fn user(security: &Security, image_user: &str) -> String {
    let name = user_name(security, image_user);
    security.run_as_group.map_or_else(|| name.clone(), |group| format!("{name}:{group}"))
}

pub fn capability_fields(container: &Container, image_user: &str, podman_defaults: &[String]) -> Value {
    let security = &container.security;
    let is_root = matches!(user_name(security, image_user).as_str(), "0" | "root");
    let (add, drop) =
        if security.privileged { Default::default() } else { capabilities(security, is_root, podman_defaults) };
    json!({ "cap_add": add, "cap_drop": drop })
}

/// What to add and what to drop.
fn capabilities(
    security: &Security,
    is_root: bool,
    podman_defaults: &[String],
) -> (BTreeSet<String>, BTreeSet<String>) {
    let named = |list: &[String]| list.iter().map(|name| name.to_uppercase()).collect::<BTreeSet<_>>();
    let (mut added, mut dropped) = (named(&security.add_capabilities), named(&security.drop_capabilities));
    let (add_all, drop_all) = (added.remove("ALL"), dropped.remove("ALL"));
    if add_all && !drop_all {
        return (["ALL".into()].into(), dropped);
    }
    let defaults: BTreeSet<String> =
        COMMON_CAPABILITIES.into_iter().chain(FURTHER_CAPABILITIES).map(Into::into).collect();
    let wanted = &if drop_all { added.clone() } else { &defaults | &added } - &dropped;
    if is_root || wanted.is_empty() {
        return (wanted, ["ALL".into()].into());
    }
    // Podman makes whatever is added effective for any user, where Kubernetes only raises the bounding set. So a
    // user who is not root has nothing added that the pod did not name, or that Podman's own defaults cover.
    let mut add = &added & &wanted;
    add.retain(|name| !COMMON_CAPABILITIES.contains(&name.as_str()) && !podman_defaults.contains(name));
    let unwanted = defaults.iter().chain(&dropped).chain(podman_defaults).filter(|name| !wanted.contains(*name));
    (add, unwanted.cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use davit_sdk::{strings, testing};

    fn asked(add: &[&str], drop: &[&str], is_root: bool) -> (Vec<String>, Vec<String>) {
        let (add_capabilities, drop_capabilities) = (strings(add.to_vec()), strings(drop.to_vec()));
        let (add, drop) =
            capabilities(&Security { add_capabilities, drop_capabilities, ..Security::default() }, is_root, &[]);
        (strings(add), strings(drop))
    }

    #[test]
    fn root_gets_exactly_containerds_capabilities() {
        let (add, drop) = asked(&["net_admin", "KILL"], &["KILL"], true);
        assert_eq!((add.len(), drop), (14, strings(["ALL"])));
        assert!(add.contains(&"NET_ADMIN".into()) && add.contains(&"NET_RAW".into()) && !add.contains(&"KILL".into()));
        assert_eq!(asked(&["CHOWN"], &["ALL"], true), (strings(["CHOWN"]), strings(["ALL"])));
        assert_eq!(asked(&["ALL"], &["CHOWN"], true), (strings(["ALL"]), strings(["CHOWN"])));
    }

    #[test]
    fn other_users_gain_nothing_that_the_pod_did_not_name() {
        assert_eq!(asked(&[], &[], false), (vec![], vec![]));
        assert_eq!(asked(&[], &["ALL"], false), (vec![], strings(["ALL"])));
        let (add, drop) = asked(&["NET_BIND_SERVICE"], &["ALL"], false);
        assert_eq!((add.len(), drop.len()), (0, 13));
        assert_eq!(asked(&["NET_ADMIN"], &[], false), (strings(["NET_ADMIN"]), vec![]));
    }

    #[test]
    fn what_podman_grants_by_default_is_not_added_and_so_not_effective() {
        let security = Security { add_capabilities: strings(["NET_RAW"]), ..Security::default() };
        let (add, drop) = capabilities(&security, false, &strings(["NET_RAW", "SYS_TIME"]));
        assert_eq!((strings(add), strings(drop)), (vec![], strings(["SYS_TIME"])));
    }

    #[test]
    fn a_group_alone_keeps_the_images_user() {
        let security = Security { run_as_group: Some(7), ..Security::default() };
        assert_eq!([user(&security, "app:staff"), user(&security, "")], ["app:7", "0:7"]);
    }

    #[test]
    fn labels_and_a_profile_take_podmans_form() {
        let confinement = Confinement { selinux: davit_sdk::pairs([("type", "spc_t")]), apparmor: "Unconfined".into() };
        let spec = fields(&testing::container("main"), "", "/s", Some(&confinement));
        assert_eq!((&spec["selinux_opts"], &spec["apparmor_profile"]), (&json!(["type:spc_t"]), &json!("unconfined")));
    }
}
