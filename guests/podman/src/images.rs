//! Finding and pulling images.

use base64::prelude::{BASE64_URL_SAFE, Engine};
use davit_sdk::*;
use serde_json::{Value, json};

use crate::translate::image::{LocalImage, Reference};
use crate::{api, names, pulled};

pub fn inspect(image: &str) -> Result<Option<LocalImage>> {
    let found = api::get("/images").segment(runnable(image)?.local()).path("/json").fetch_optional::<LocalImage>()?;
    // An ID or a digest can lead to a finished pod's logs without naming their repository.
    Ok(found.filter(|image| !image.labels.as_ref().is_some_and(|labels| labels.contains_key(names::FINISHED))))
}

pub fn find(image: &str) -> Result<Option<Image>> {
    Ok(inspect(image)?.map(|found| describe(&Reference::parse(image), found)))
}

fn describe(reference: &Reference, found: LocalImage) -> Image {
    Image { id: reference.id_of(&found), user: found.config.user, size: found.size }
}

pub fn pull(image: &str, credential: Option<RegistryCredential>) -> Result<Image> {
    let reference = runnable(image)?;
    let before = inspect(image)?;
    let mut request = api::post("/images/pull")
        .query("reference", reference.full())
        .query("policy", "always")
        .query("quiet", true)
        .query_opt("tlsVerify", reference.is_loopback().then_some(false));
    if let Some(RegistryCredential { username, password, .. }) = credential {
        let json = json!({ "username": username, "password": password });
        request = request.header("x-registry-auth", BASE64_URL_SAFE.encode(json.to_string()));
    }
    let response = request.send()?;
    if !response.is_success() {
        return Err(api::refusal(&response));
    }
    // The status is sent before the pull starts, so a failure comes as one of the reports in the body.
    let mut reports = serde_json::Deserializer::from_slice(&response.body).into_iter::<Value>().flatten();
    if let Some(message) = reports.find_map(|report| report["error"].as_str().map(str::to_owned)) {
        return Err(Error::unavailable(message.trim()));
    }
    let after = inspect(image)?.ok_or_else(|| Error::unavailable("Podman ended the pull without the image"))?;
    pulled::mark(&reference.full(), before.as_ref(), &after);
    Ok(describe(&reference, after))
}

/// A pod must neither read nor replace the logs that are kept of other pods, nor mark an image as Davit's.
fn runnable(image: &str) -> Result<Reference> {
    let reference = Reference::parse(image);
    if reference.full().split([':', '@']).next() == Some(names::FINISHED_REPOSITORY) {
        return Err(Error::invalid(format!(
            "{} holds finished pods' logs, and cannot be run",
            names::FINISHED_REPOSITORY
        )));
    }
    if reference.full().split([':', '@']).next() == Some(names::PULLED_REPOSITORY) {
        return Err(Error::invalid(format!(
            "{} only marks images; use the image's own name",
            names::PULLED_REPOSITORY
        )));
    }
    Ok(reference)
}
