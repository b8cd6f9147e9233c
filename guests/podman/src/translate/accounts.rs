//! What an image's `/etc/passwd` and `/etc/group` say of one user, read as containerd reads them.

use davit_sdk::WorkloadId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::{Names, marks};

/// The kernel's limit.
const MOST_GROUPS: usize = 65_536;

/// The default is that of a user whom the image does not know.
#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Account {
    pub uid: Option<u32>,
    pub primary_group: u32,
    pub further_groups: Vec<u32>,
}

impl Account {
    /// `user` is a name or a number.
    pub fn find(user: &str, passwd: &str, group: &str) -> Self {
        let is_wanted = |[name, _, uid, _]: &[&str; 4]| match user.parse::<u32>() {
            Ok(number) => uid.parse() == Ok(number),
            Err(_) => *name == user,
        };
        let Some([name, _, uid, primary_group]) = rows(passwd).find(is_wanted) else { return Self::default() };
        let joined =
            rows(group).filter(|[group, .., members]| *group != name && members.split(',').any(|it| it == name));
        Self {
            uid: uid.parse().ok(),
            primary_group: primary_group.parse().unwrap_or(0),
            further_groups: joined.filter_map(|[_, _, gid, _]| gid.parse().ok()).take(MOST_GROUPS).collect(),
        }
    }
}

/// A container that is never started, through which the image's files can be read.
pub fn image_view(id: &WorkloadId, container: &str, image_id: &str) -> Value {
    let names = Names::of(id);
    json!({
        "name": names.image_view(container),
        "pod": names.pod,
        "labels": marks(id),
        "image": format!("sha256:{image_id}"),
        "entrypoint": ["never-started"],
        "user": "0:0",
        "work_dir": "/",
        "image_volume_mode": "ignore",
        "healthconfig": { "Test": ["NONE"] },
        "systemd": "false",
        "seccomp_profile_path": "unconfined",
        "log_configuration": { "driver": "none" },
        "netns": { "nsmode": "none" },
        "userns": { "nsmode": "host" },
    })
}

fn rows(file: &str) -> impl Iterator<Item = [&str; 4]> {
    file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let mut fields = line.split(':');
        [(); 4].map(|()| fields.next().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_in_the_groups_that_list_its_whole_name() {
        let passwd = "broken\n\napp:x:1000:1001::/:/bin/sh\ntwin:x:1000:5\n";
        let group = "app:x:9:app\n#old:x:1:app\na:x:2:x,app\r\nb:x:3:apple\nc:x:bad:app\nd:x:4:twin\nshort\n";
        for user in ["app", "1000"] {
            assert_eq!(
                Account::find(user, passwd, group),
                Account { uid: Some(1000), primary_group: 1001, further_groups: vec![2] }
            );
        }
        assert_eq!(Account::find("7", passwd, group), Account::default());
    }
}
