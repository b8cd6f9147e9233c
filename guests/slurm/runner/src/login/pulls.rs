//! Pulling images on the login node, for compute nodes that cannot reach a registry.
//!
//! A pull outlasts a request, so it runs detached, and leaves its outcome in a file. Pods that want the same image with
//! the same logins share it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use davit_slurm_protocol::Timestamp;
use davit_slurm_protocol::spec::{Image, Pod, PullPolicy, Runtime};
use serde::{Deserialize, Serialize};

use crate::folder::PodFolder;
use crate::images::lock::Lock;
use crate::{command, failure, files, images, os};

/// The login node is everyone's.
const PULLS_AT_ONCE: usize = 2;
/// A failure is reported, and not tried again, for this long.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Outcome {
    time: Timestamp,
    error: Option<String>,
}

fn outcome_file(runtime: &Runtime, image: &Image) -> Result<PathBuf> {
    let wish = serde_json::to_string(&(&image.source, &image.logins))?;
    Ok(Path::new(&runtime.images.cache_dir).join("pulls").join(files::hashed(&wish)))
}

fn slots(runtime: &Runtime) -> impl Iterator<Item = PathBuf> {
    let dir = Path::new(&runtime.images.cache_dir).join("pulls");
    (0..PULLS_AT_ONCE).map(move |number| dir.join(format!("slot-{number}.lock")))
}

/// The name of an image that the pod must still wait for. Its pull has begun, or will when the pod asks again.
pub fn first_missing(pod: &PodFolder, spec: &Pod) -> Result<Option<String>> {
    let runtime = &spec.runtime;
    if !runtime.images.pull_on_login {
        return Ok(None);
    }
    let asked_file = pod.dir.join("asked.json");
    files::write_json_once(&asked_file, &files::now())?;
    let asked: Timestamp = files::read_json(&asked_file)?.unwrap_or_default();
    for image in spec.containers.iter().map(|container| &container.image).filter(|image| !images::is_path(image)) {
        let is_cached = images::find(runtime, image)?.is_some();
        let file = outcome_file(runtime, image)?;
        match (image.policy, files::read_json(&file)?) {
            (PullPolicy::Never, _) => continue,
            (PullPolicy::IfNotPresent, _) if is_cached => continue,
            (_, Some(Outcome { time, error: None })) if is_cached && time > asked => continue,
            (_, Some(Outcome { time, error: Some(error) })) if files::since(time) < REST_AFTER_FAILURE => {
                return Err(failure::waiting(
                    "ErrImagePull",
                    format!("Failed to pull image {:?}: {error}", image.name),
                ));
            }
            _ => {}
        }
        if !Lock::is_held(&file.with_extension("lock")) && !slots(runtime).all(|slot| Lock::is_held(&slot)) {
            let mut puller = command::runner("pull")?;
            os::new_session(puller.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()), false);
            let mut input = puller.spawn()?.stdin.context("the pull has no input")?;
            input.write_all(&serde_json::to_vec(&(runtime, image))?)?;
        }
        return Ok(Some(image.name.clone()));
    }
    Ok(None)
}

/// The detached process.
pub fn pull() -> Result<()> {
    let (runtime, image): (Runtime, Image) = serde_json::from_reader(io::stdin())?;
    let file = outcome_file(&runtime, &image)?;
    files::make_private_dir(file.parent().unwrap_or(&file))?;
    let Some(_lock) = Lock::take(&file.with_extension("lock"))? else { return Ok(()) };
    let Some(_slot) = slots(&runtime).find_map(|slot| Lock::take(&slot).ok()?) else { return Ok(()) };
    let error = images::pull(&runtime, &image).err().map(|error| failure::describe(&error).message);
    files::write_json(&file, &Outcome { time: files::now(), error })
}
