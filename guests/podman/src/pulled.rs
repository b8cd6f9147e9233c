//! The images that Davit pulled, which are the only ones that it may remove.
//!
//! An image cannot be given a label, so the mark is a further tag. There is one for each name that the image was pulled
//! by, and an image that has ever had any other name is its user's.

use davit_sdk::*;
use serde::Deserialize;
use serde_json::json;

use crate::names::{self, PULLED_REPOSITORY};
use crate::translate::image::{LocalImage, Reference};
use crate::{Podman, api, full_disk};

const USE_LIFETIME_MS: u32 = 7 * 24 * 3_600_000;
const MOST_IMAGES: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listed {
    id: String,
    names: Option<Vec<String>>,
    history: Option<Vec<String>>,
    repo_digests: Option<Vec<String>>,
    size: u64,
    containers: u64,
}

/// When the image with these names was pulled as `name`, if Davit did that.
fn pulled_as(names: &[&String], name: &str) -> Option<Timestamp> {
    let prefix = format!("{PULLED_REPOSITORY}:{}-", names::digest(name));
    let seconds = names.iter().find_map(|mark| mark.strip_prefix(&prefix)?.split_once('-')?.0.parse::<u64>().ok())?;
    Some(seconds.saturating_mul(time::SECOND))
}

fn is_mark(name: &str) -> bool {
    name.strip_prefix(PULLED_REPOSITORY).is_some_and(|rest| rest.starts_with(':'))
}

/// When the image was last pulled, unless one of its names, present or past, is not Davit's.
fn pulled(names: &[&String]) -> Option<Timestamp> {
    let times = names.iter().filter(|name| !is_mark(name)).map(|name| pulled_as(names, name));
    times.collect::<Option<Vec<_>>>()?.into_iter().max()
}

fn all_names(image: &LocalImage) -> Vec<&String> {
    image.names_history.iter().chain(&image.repo_tags).flatten().collect()
}

/// Whether a pull of `name` brought an image that is Davit's and lacks the mark. `before` had that name until then.
fn needs_mark(name: &str, before: Option<&LocalImage>, after: &LocalImage) -> bool {
    let names = all_names(after);
    before.is_none_or(|before| pulled(&all_names(before)).is_some())
        && pulled_as(&names, name).is_none()
        && names.iter().all(|other| *other == name || is_mark(other) || pulled_as(&names, other).is_some())
}

/// An image that cannot be marked is only kept for good, so the pull still succeeds.
pub fn mark(name: &str, before: Option<&LocalImage>, after: &LocalImage) {
    if needs_mark(name, before, after) {
        let version = format!("{}-{}-{:.12}", names::digest(name), host::now() / time::SECOND, after.id);
        if let Err(error) = tag(&after.id, PULLED_REPOSITORY, &version) {
            host::warn(format!(
                "image {name} will never be removed, because it could not be tagged: {}",
                error.message
            ));
        }
    }
}

fn tag(id: &str, repository: &str, version: &str) -> Result<()> {
    api::change(&api::post("/images").segment(id).path("/tag").query("repo", repository).query("tag", version))
}

pub fn note_use(id: &str) {
    cache::set(&format!("image-used/{id}"), &host::now(), USE_LIFETIME_MS);
}

impl Listed {
    fn pulled(&self) -> Option<Timestamp> {
        // Whoever takes the marks off has made the image their own.
        let is_marked = self.names.iter().flatten().any(|name| is_mark(name));
        pulled(&self.names.iter().chain(&self.history).flatten().collect::<Vec<_>>()).filter(|_| is_marked)
    }

    fn is_among(&self, wanted: &[String]) -> bool {
        let mut names = self.names.iter().chain(&self.repo_digests).flatten();
        names.any(|name| wanted.contains(name)) || wanted.contains(&format!("sha256:{}", self.id))
    }
}

fn list(id: Option<&str>) -> Result<Vec<Listed>> {
    let mut filters = json!({ "reference": [PULLED_REPOSITORY] });
    if let Some(id) = id {
        filters["id"] = json!([id]);
    }
    Ok(api::get("/images/json").query("filters", filters).fetch::<Option<_>>()?.unwrap_or_default())
}

impl Images for Podman {
    fn unused(wanted: Vec<String>) -> Result<Vec<UnusedImage>> {
        let wanted: Vec<_> = wanted.iter().map(|image| Reference::parse(image).local()).collect();
        let unused = list(None)?.into_iter().filter_map(|image| {
            let pulled = image.pulled()?;
            if image.containers > 0 || image.is_among(&wanted) {
                note_use(&image.id);
                return None;
            }
            let last_used = cache::get(&format!("image-used/{}", image.id)).unwrap_or(pulled);
            Some(UnusedImage { id: image.id, bytes: image.size, pulled, last_used })
        });
        Ok(unused.take(MOST_IMAGES).collect())
    }

    fn remove(id: String) -> Result<()> {
        let Some(image) = list(Some(&id))?.into_iter().find(|image| image.id == id) else { return Ok(()) };
        if image.containers > 0 || image.pulled().is_none() {
            return Err(Error::unavailable("it has come into use"));
        }
        if full_disk::is_full() {
            return Err(Error::unavailable("the disk is too full for Podman to record a removal"));
        }
        // Podman removes an image with several names only by force, which would take its containers too.
        api::change(&api::post("/images").segment(&id).path("/untag"))?;
        let removed = remove_untagged(&id);
        if removed.is_err() {
            let names = image.names.iter().flatten().filter(|name| !name.contains('@'));
            for (repository, version) in names.filter_map(|name| name.rsplit_once(':')) {
                tag(&id, repository, version)?;
            }
        }
        removed
    }
}

fn remove_untagged(id: &str) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Removal {
        errors: Option<Vec<String>>,
    }
    // Pruning would go on to the images that this one was built from.
    let request = api::request("DELETE", "/images/remove").query("images", id).query("noprune", true);
    let errors = request.query("ignore", true).fetch::<Removal>()?.errors;
    errors.into_iter().flatten().next().map_or(Ok(()), |error| Err(Error::unavailable(error)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(pulled: &[&str], others: &[&str]) -> LocalImage {
        let marks = pulled.iter().map(|name| format!("{PULLED_REPOSITORY}:{}-7-abc", names::digest(name)));
        let names = marks.chain(pulled.iter().chain(others).map(|name| (*name).to_owned()));
        LocalImage { names_history: Some(names.collect()), ..LocalImage::default() }
    }

    #[test]
    fn an_image_is_davits_only_if_every_name_is() {
        let pulled = |own, others| pulled(&all_names(&image(own, others)));
        assert_eq!(pulled(&["a:1", "a:2"], &[]), Some(7 * time::SECOND));
        assert_eq!([pulled(&["a:1"], &["mine:1"]), pulled(&[], &["a:1"]), pulled(&[], &[])], [None; 3]);
    }

    #[test]
    fn a_pull_claims_neither_the_users_image_nor_the_users_name() {
        let fresh = image(&[], &["a:1"]);
        assert!(needs_mark("a:1", None, &fresh));
        assert!(needs_mark("a:1", Some(&image(&["a:1"], &[])), &fresh), "the tag has moved");
        assert!(needs_mark("a:1", None, &image(&["a:2"], &["a:1"])), "a second name");
        assert!(!needs_mark("a:1", Some(&fresh), &fresh));
        assert!(!needs_mark("a:1", None, &image(&[], &["a:1", "mine:1"])));
        assert!(!needs_mark("a:1", Some(&image(&["a:1"], &[])), &image(&["a:1"], &[])), "it has the mark");
    }
}
