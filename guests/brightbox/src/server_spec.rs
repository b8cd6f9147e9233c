//! How a group's next server is made, and the choices that go into that.

use davit_sdk::{Error, NodeGroup, Pairs, Result, time};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::api::{Image, NewServer, Server, ServerType, Zone};

/// Rides in the group's handle, so that growing and templates need no look-ups. It holds the cluster's join token.
#[derive(Default, Deserialize, Serialize)]
pub struct ServerSpec {
    pub image: Image,
    pub server_type: ServerType,
    pub zone: Option<Zone>,
    pub user_data: Option<String>,
    pub server_groups: Vec<String>,
    pub labels: Pairs,
    pub taints: Vec<[String; 3]>,
}

impl ServerSpec {
    pub fn of(group: &NodeGroup) -> Result<Self> {
        serde_json::from_str(&group.handle)
            .map_err(|_| Error::unavailable(format!("group {} was listed by another provider; refresh it", group.id)))
    }

    pub fn new_server(&self, group: &NodeGroup) -> NewServer<'_> {
        NewServer {
            name: format!("auto.{}", group.name),
            image: &self.image.id,
            server_type: &self.server_type.id,
            zone: self.zone.as_ref().map(|zone| zone.id.as_str()),
            user_data: self.user_data.as_deref(),
            server_groups: &self.server_groups,
        }
    }
}

/// Brightbox promises no length for an ID.
pub fn is_id(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric()))
}

pub fn newest_official(images: &[Image], pattern: &str, arch: &str) -> Result<Image, String> {
    let wanted = Regex::new(pattern).map_err(|error| format!("`image` is no ID or regular expression: {error}"))?;
    let usable = images.iter().filter(|image| {
        image.official == Some(true) && image.status == "available" && image.arch.as_deref() == Some(arch)
    });
    usable
        .filter(|image| image.name.as_ref().is_some_and(|name| wanted.is_match(name)))
        .max_by_key(|image| image.created_at.as_deref().and_then(time::parse))
        .cloned()
        .ok_or_else(|| format!("no official, available {arch} image has a name that matches `{pattern}`"))
}

/// The first that is available, or else the first that is deprecated.
pub fn first_usable<'a, T: Clone + 'a>(
    candidates: impl Iterator<Item = &'a T> + Clone,
    status: fn(&T) -> &str,
) -> Option<T> {
    ["available", "deprecated"]
        .iter()
        .find_map(|wanted| candidates.clone().find(|item| status(item) == *wanted))
        .cloned()
}

pub fn common_zone(servers: &[&Server]) -> Option<Zone> {
    let first = servers.first()?.zone.as_ref()?;
    servers.iter().all(|server| server.zone.as_ref() == Some(first)).then(|| first.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(id: &str, status: &str, arch: &str, official: bool, year: u32) -> Image {
        Image {
            id: id.into(),
            name: Some("ubuntu-noble-24.04".into()),
            status: status.into(),
            arch: Some(arch.into()),
            official: Some(official),
            created_at: Some(format!("{year}-01-01T00:00:00.000Z")),
        }
    }

    #[test]
    fn a_pattern_takes_the_newest_official_available_image_of_the_architecture() {
        let images = [
            image("right", "available", "x86_64", true, 2021),
            image("older", "available", "x86_64", true, 2020),
            image("32-bit", "available", "i686", true, 2022),
            image("private", "available", "x86_64", false, 2022),
            image("deprecated", "deprecated", "x86_64", true, 2022),
        ];
        assert_eq!(newest_official(&images, "^ubuntu-noble", "x86_64").unwrap().id, "right");
        assert!(newest_official(&images, "debian", "x86_64").is_err());
        assert!(newest_official(&images, "(", "x86_64").is_err());
    }

    #[test]
    fn ids_are_known_by_their_form_and_not_their_length() {
        assert!(is_id("img-1234567", "img-") && !is_id("img-.*", "img-") && !is_id("ubuntu-22", "img-"));
    }

    #[test]
    fn a_deprecated_image_is_the_last_resort() {
        let images = ["deleted", "deprecated", "available"].map(|status| image(status, status, "x86_64", true, 2020));
        let chosen = |count| first_usable(images[..count].iter(), |image| &image.status).map(|image| image.id);
        assert_eq!([chosen(1), chosen(2), chosen(3)], [None, Some("deprecated".into()), Some("available".into())]);
    }
}
