//! Images, converted once into a cache that all the account's jobs share.
//!
//! The cache has a folder for each digest, and in `tags` the digest that each name last stood for. A folder appears by
//! one rename, so a job never sees half an image.

pub mod lock;
mod reference;
mod registry;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use davit_slurm_protocol::spec::{Image, Runtime};
use serde::{Deserialize, Serialize};

use self::lock::Lock;
use self::reference::Reference;
use crate::{command, failure, files};

const LONGEST_CONVERSION: Duration = Duration::from_secs(2 * 3600);
const LONGEST_INSPECTION: Duration = Duration::from_secs(60);

/// An image that Apptainer can run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Found {
    pub path: PathBuf,
    pub id: String,
    /// None for an image that Apptainer built from a definition file.
    pub config: Option<Config>,
}

/// The part of an OCI image's configuration that says how to run it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Config {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub working_dir: String,
    pub user: String,
    pub stop_signal: String,
}

pub fn is_path(image: &Image) -> bool {
    image.source.starts_with('/')
}

fn parse(image: &Image) -> Result<Reference> {
    Reference::parse(&image.source).map_err(|why| {
        let name = &image.name;
        let message = format!("Failed to apply default image tag {name:?}: couldn't parse image name {name:?}: {why}");
        failure::waiting("InvalidImageName", message)
    })
}

/// The image, if it needs no pull.
pub fn find(runtime: &Runtime, image: &Image) -> Result<Option<Found>> {
    if is_path(image) {
        let explain = |error| failure::waiting("ErrImagePull", format!("cannot use image {:?}: {error:#}", image.name));
        return at_path(runtime, Path::new(&image.source)).map(Some).map_err(explain);
    }
    let reference = parse(image)?;
    let digest = match &reference.digest {
        Some(digest) => Some(digest.clone()),
        None => files::read_json(&tag_file(runtime, &reference))?,
    };
    digest.map_or(Ok(None), |digest| cached(runtime, &reference, &digest))
}

/// Asks the registry what the name stands for, and converts that unless the cache has it.
pub fn pull(runtime: &Runtime, image: &Image) -> Result<Found> {
    let reference = parse(image)?;
    let plain_http = runtime.images.plain_http_registries.contains(&reference.registry);
    let (digest, login) = registry::resolve(&reference, &image.logins, plain_http)?;
    ensure!(
        reference.digest.as_ref().is_none_or(|pinned| *pinned == digest),
        "the registry sent another image, {digest}"
    );
    let dir = digest_dir(runtime, &digest);
    let is_missing = || cached(runtime, &reference, &digest).is_ok_and(|found| found.is_none());
    files::make_private_dir(&Path::new(&runtime.images.cache_dir).join("tags"))?;
    if is_missing() {
        let _lock = Lock::wait(&dir.with_extension("lock"))?;
        if is_missing() {
            // The holder of the lock removes what a killed one left, and what the site's purge of old files did.
            files::remove_tree(&dir)?;
            let attempts = dir.with_extension("partial");
            files::remove_tree(&attempts)?;
            let partial = attempts.join(files::now().to_string());
            let converted = convert(runtime, &reference.pinned(&digest, plain_http), login, plain_http, &partial)
                .and_then(|()| Ok(fs::rename(&partial, &dir)?));
            let _ = files::remove_tree(&attempts);
            converted?;
        }
    }
    if reference.digest.is_none() {
        files::write_json(&tag_file(runtime, &reference), &digest)?;
    }
    cached(runtime, &reference, &digest)?.context("the image vanished from the cache")
}

fn tag_file(runtime: &Runtime, reference: &Reference) -> PathBuf {
    let name = format!("{}/{}:{}", reference.registry, reference.repository, reference.tag);
    Path::new(&runtime.images.cache_dir).join("tags").join(files::hashed(&name))
}

/// One digest can stand for an image of each architecture.
fn digest_dir(runtime: &Runtime, digest: &str) -> PathBuf {
    let form = if runtime.images.unpack { "unpacked" } else { "sif" };
    Path::new(&runtime.images.cache_dir).join(format!("{}-{ARCH}-{form}", digest.replace(':', "-")))
}

fn content_name(runtime: &Runtime) -> &'static str {
    if runtime.images.unpack { "root" } else { "image.sif" }
}

fn cached(runtime: &Runtime, reference: &Reference, digest: &str) -> Result<Option<Found>> {
    let dir = digest_dir(runtime, digest);
    let id = format!("{}/{}@{digest}", reference.registry, reference.repository);
    let config = files::read_json(&dir.join("config.json"))?;
    let path = dir.join(content_name(runtime));
    Ok(config.filter(|_| path.exists()).map(|config| Found { path, id, config }))
}

fn convert(runtime: &Runtime, url: &str, login: Option<&(String, String)>, plain_http: bool, dir: &Path) -> Result<()> {
    files::make_private_dir(dir)?;
    let sif = dir.join("image.sif");
    let mut pull = command::apptainer(runtime);
    pull.args(["pull", "--disable-cache"]).args(plain_http.then_some("--no-https")).arg(&sif).arg(url);
    // Unlike its arguments, a process's environment is hidden from other users.
    for (prefix, (user, password)) in login.iter().flat_map(|login| [("APPTAINER", login), ("SINGULARITY", login)]) {
        pull.env(format!("{prefix}_DOCKER_USERNAME"), user).env(format!("{prefix}_DOCKER_PASSWORD"), password);
    }
    command::stdout(&mut pull, "", LONGEST_CONVERSION)?;
    files::write_json(&dir.join("config.json"), &config_of(runtime, &sif)?)?;
    if runtime.images.unpack {
        let mut unpack = command::apptainer(runtime);
        unpack.args(["build", "--sandbox"]).arg(dir.join(content_name(runtime))).arg(&sif);
        command::stdout(&mut unpack, "", LONGEST_CONVERSION)?;
        fs::remove_file(&sif)?;
    }
    Ok(())
}

fn at_path(runtime: &Runtime, path: &Path) -> Result<Found> {
    let path = path.canonicalize()?;
    let id = path.display().to_string();
    if path.is_dir() {
        let mut allowed = runtime.images.folders.iter().filter_map(|folder| fs::canonicalize(folder).ok());
        ensure!(allowed.any(|folder| path.starts_with(folder)), "it is a folder outside setting `image-folders`");
        return Ok(Found { path, id, config: None });
    }
    ensure!(path.is_file(), "it is not a file");
    Ok(Found { config: config_of(runtime, &path)?, path, id })
}

/// A SIF that was converted from an OCI image keeps that image's configuration, as one of its JSON objects.
fn config_of(runtime: &Runtime, sif: &Path) -> Result<Option<Config>> {
    let ask = |words: &[&str]| {
        command::stdout(command::apptainer(runtime).arg("sif").args(words).arg(sif), "", LONGEST_INSPECTION)
    };
    let list = ask(&["list"])?;
    for id in list.lines().filter(|line| line.contains("JSON")).filter_map(|line| line.split_whitespace().next()) {
        let object: serde_json::Value = serde_json::from_str(&ask(&["dump", id])?).unwrap_or_default();
        if ["Env", "Cmd", "Entrypoint"].iter().any(|field| object.get(field).is_some()) {
            return Ok(serde_json::from_value(object).ok());
        }
    }
    Ok(None)
}
