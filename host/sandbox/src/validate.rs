//! Bounds on what a guest returns. Prose is cut to size; anything that the host acts on is refused if it is wrong.

use std::collections::HashSet;
use std::net::IpAddr;

use anyhow::ensure;
use davit_model::text::{line, paragraph};
use davit_model::{
    ContainerState, ContainerUsage, ContainerUser, Description, Error, GroupListing, Growth, Health, Image, Instance,
    InterfaceUsage, NodeTemplate, Outcome, PodFiles, Profile, Report, ResizeOutcome, Termination, UnusedImage,
    VolumeOutcome, WorkloadId,
};

use crate::fault::Fault;

pub(crate) const MAX_NAME_BYTES: usize = 253;
pub(crate) const MAX_WORKLOADS: usize = 100_000;
const MAX_VOLUMES: usize = 10_000;
const MAX_ID_BYTES: usize = 1024;
const MAX_HANDLE_BYTES: usize = 16 << 10;
const MAX_GROUP_HANDLE_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_ITEMS: usize = 256;
const MAX_IPS: usize = 8;
const MAX_GROUPS_OF_USER: usize = 1024;
/// Keeps a guest from making the host call it in a tight loop.
const MIN_DELAY_MS: u32 = 20;
const MAX_RETRY_MS: u32 = 3_600_000;

pub(crate) fn is_reason(reason: &str) -> bool {
    (1..=128).contains(&reason.len())
        && reason.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:.-".contains(&byte))
}

fn is_word(word: &str) -> bool {
    (1..=63).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte))
}

fn explanation(reason: &mut String, message: &mut String) {
    if !is_reason(reason) {
        reason.clear();
    }
    *message = paragraph(message, MAX_MESSAGE_BYTES);
}

pub(crate) fn at_most(what: &str, amount: usize, limit: usize) -> Result<(), Fault> {
    if amount > limit {
        return Err(Fault::Nonsense(format!("{what} is {amount}, and may be at most {limit}")));
    }
    Ok(())
}

fn handle(handle: Option<&String>) -> Result<(), Fault> {
    at_most("a handle's size", handle.map_or(0, String::len), MAX_HANDLE_BYTES)
}

fn names<'a>(names: impl IntoIterator<Item = &'a String>, limit: usize) -> Result<(), Fault> {
    names.into_iter().try_for_each(|name| at_most("a name's length", name.len(), limit))
}

/// Cuts them down, since the first few are worth showing whatever follows.
pub(crate) fn warnings(warnings: &mut Vec<String>) -> Result<(), Fault> {
    warnings.truncate(32);
    for warning in warnings {
        *warning = davit_model::text::line(warning, 1000);
    }
    Ok(())
}

pub(crate) fn nothing<T>(_: &mut T) -> Result<(), Fault> {
    Ok(())
}

pub(crate) fn error(error: &mut Error) {
    explanation(&mut error.reason, &mut error.message);
    error.retry_after_ms = error.retry_after_ms.map(|ms| ms.clamp(MIN_DELAY_MS, MAX_RETRY_MS));
}

pub(crate) fn one_each(answers: usize, ids: usize) -> Result<(), Fault> {
    if answers != ids {
        return Err(Fault::Nonsense(format!("it gave {answers} answers for {ids} workloads")));
    }
    Ok(())
}

pub(crate) fn report(report: &mut Report) -> Result<(), Fault> {
    if !report.disruption().map_or(is_reason(&report.reason), is_reason) {
        report.reason.clear();
    }
    report.message = paragraph(&report.message, MAX_MESSAGE_BYTES);
    handle(report.handle.as_ref())?;
    report.recheck_ms = report.recheck_ms.map(|ms| ms.max(MIN_DELAY_MS));
    at_most("the number of IPs", report.ips.len(), MAX_IPS)?;
    for ip in &mut report.ips {
        let parsed = ip.parse::<IpAddr>().map_err(|_| Fault::Nonsense(format!("{:?} is no IP", line(ip, 64))))?;
        *ip = parsed.to_canonical().to_string();
    }
    at_most("the number of containers", report.containers.len(), MAX_ITEMS)?;
    let mut seen = HashSet::new();
    for container in &mut report.containers {
        names([&container.name, &container.id, &container.image, &container.image_id], MAX_ID_BYTES)?;
        at_most("an instance number", container.instance as usize, i32::MAX as usize / 2)?;
        if !seen.insert(container.name.clone()) {
            return Err(Fault::Nonsense(format!("container {:?} is reported twice", line(&container.name, 64))));
        }
        let tidy = |ended: &mut Termination| explanation(&mut ended.reason, &mut ended.message);
        if let Some(previous) = &mut container.previous {
            tidy(previous);
        }
        match &mut container.state {
            ContainerState::Waiting(waiting) => explanation(&mut waiting.reason, &mut waiting.message),
            ContainerState::Running(_) => {}
            ContainerState::Terminated(ended) => tidy(ended),
        }
    }
    Ok(())
}

pub(crate) fn outcome(outcome: &mut Outcome) -> Result<(), Fault> {
    handle(outcome.handle.as_ref())?;
    outcome.again_ms = outcome.again_ms.map(|ms| ms.clamp(MIN_DELAY_MS, MAX_RETRY_MS));
    outcome.report.as_mut().map_or(Ok(()), report)
}

pub(crate) fn listing(ids: &[WorkloadId]) -> Result<(), Fault> {
    at_most("the number of workloads", ids.len(), MAX_WORKLOADS)?;
    for id in ids {
        names([&id.uid, &id.namespace, &id.name], MAX_NAME_BYTES)?;
        handle(id.handle.as_ref())?;
    }
    Ok(())
}

pub(crate) fn volume_outcome(outcome: &mut VolumeOutcome) -> Result<(), Fault> {
    outcome.again_ms = outcome.again_ms.map(|ms| ms.clamp(MIN_DELAY_MS, MAX_RETRY_MS));
    Ok(())
}

/// The host puts these names into the paths of its requests to the API server.
pub(crate) fn volume_names(names: &[String]) -> Result<(), Fault> {
    at_most("the number of volumes", names.len(), MAX_VOLUMES)?;
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    match names.iter().find(|name| !(1..=63).contains(&name.len()) || !name.bytes().all(is_allowed)) {
        Some(name) => Err(Fault::Nonsense(format!("{:?} is no volume's name", line(name, 64)))),
        None => Ok(()),
    }
}

pub(crate) fn image(image: &mut Image) -> Result<(), Fault> {
    names([&image.id, &image.user], MAX_ID_BYTES)
}

pub(crate) fn resize_outcome(outcome: &mut ResizeOutcome) -> Result<(), Fault> {
    if let ResizeOutcome::Deferred(why) | ResizeOutcome::Infeasible(why) = outcome {
        *why = paragraph(why, MAX_MESSAGE_BYTES);
    }
    Ok(())
}

pub(crate) fn user(user: &mut Option<ContainerUser>) -> Result<(), Fault> {
    at_most("the number of a user's groups", user.as_ref().map_or(0, |user| user.groups.len()), MAX_GROUPS_OF_USER)
}

pub(crate) fn cursor(cursor: &mut Option<String>) -> Result<(), Fault> {
    handle(cursor.as_ref())
}

pub(crate) fn usage(containers: &[ContainerUsage]) -> Result<(), Fault> {
    at_most("the number of containers", containers.len(), MAX_ITEMS)?;
    names(containers.iter().map(|container| &container.name), MAX_NAME_BYTES)
}

pub(crate) fn interfaces(interfaces: &[InterfaceUsage]) -> Result<(), Fault> {
    at_most("the number of interfaces", interfaces.len(), MAX_ITEMS)?;
    names(interfaces.iter().map(|interface| &interface.name), MAX_NAME_BYTES)
}

pub(crate) fn pod_files(files: &PodFiles) -> Result<(), Fault> {
    at_most("the number of containers", files.containers.len(), MAX_ITEMS)?;
    at_most("the number of volumes", files.volumes.len(), 4 * MAX_ITEMS)?;
    names(files.containers.iter().map(|it| &it.name).chain(files.volumes.iter().map(|it| &it.name)), MAX_NAME_BYTES)
}

pub(crate) fn unused_images(images: &[UnusedImage]) -> Result<(), Fault> {
    at_most("the number of images", images.len(), 10_000)?;
    names(images.iter().map(|image| &image.id), MAX_NAME_BYTES)
}

pub(crate) fn health(health: &mut Health) -> Result<(), Fault> {
    at_most("the number of resources", health.capacity.len(), MAX_ITEMS)?;
    at_most("the number of pod networks", health.pod_networks.len(), MAX_ITEMS)?;
    // The API server would refuse the whole Node over one such name.
    let is_resource = |name: &str| name.len() <= MAX_NAME_BYTES && name.splitn(2, '/').all(is_word);
    if let Some((name, _)) = health.capacity.iter().find(|(name, _)| !is_resource(name)) {
        return Err(Fault::Nonsense(format!("{:?} is no resource name", line(name, 64))));
    }
    if !health.architecture.is_empty() && !is_word(&health.architecture) {
        return Err(Fault::Nonsense(format!("{:?} is no architecture", line(&health.architecture, 64))));
    }
    health.runtime = line(&health.runtime, MAX_NAME_BYTES);
    Ok(())
}

fn instances(instances: &mut [Instance]) -> Result<(), Fault> {
    at_most("the number of instances", instances.len(), MAX_WORKLOADS)?;
    for failure in instances.iter_mut().filter_map(|instance| instance.failure.as_mut()) {
        failure.code = line(&failure.code, MAX_NAME_BYTES);
        failure.message = paragraph(&failure.message, MAX_MESSAGE_BYTES);
    }
    names(instances.iter().map(|instance| &instance.id), MAX_ID_BYTES)
}

pub(crate) fn groups(listing: &mut GroupListing) -> Result<(), Fault> {
    at_most("the number of groups", listing.groups.len() + listing.unreadable.len(), 10_000)?;
    names(listing.unreadable.iter().chain([&listing.gpu_label]), MAX_ID_BYTES)?;
    for group in &mut listing.groups {
        names([&group.id, &group.name], MAX_ID_BYTES)?;
        at_most("a group's handle's size", group.handle.len(), MAX_GROUP_HANDLE_BYTES)?;
        instances(&mut group.instances)?;
    }
    Ok(())
}

pub(crate) fn growth(growth: &mut Growth, asked: u32) -> Result<(), Fault> {
    at_most("the number of servers made", growth.made.len(), asked as usize)?;
    if let Some(stopped_by) = &mut growth.stopped_by {
        error(stopped_by);
    }
    instances(&mut growth.made)
}

pub(crate) fn template(template: &mut NodeTemplate) -> Result<(), Fault> {
    let NodeTemplate { labels, taints, capacity, allocatable } = &*template;
    at_most("a template's size", labels.len() + taints.len() + capacity.len() + allocatable.len(), 4 * MAX_ITEMS)?;
    names(labels.iter().flat_map(|(key, value)| [key, value]), MAX_ID_BYTES)?;
    names(taints.iter().flat_map(|taint| [&taint.key, &taint.value, &taint.effect]), MAX_ID_BYTES)?;
    names(capacity.iter().chain(allocatable).map(|(name, _)| name), MAX_ID_BYTES)
}

pub(crate) fn description(description: &Description) -> anyhow::Result<()> {
    let mut words =
        [&description.name, &description.version].into_iter().chain(description.settings.iter().map(|s| &s.name));
    if let Some(word) = words.find(|word| !is_word(word)) {
        anyhow::bail!("{:?} must be 1 to 63 letters, digits and the marks - _ . +", line(word, 64));
    }
    ensure!(description.settings.len() <= MAX_ITEMS, "it has more than {MAX_ITEMS} settings");
    ensure!(serde_json::to_vec(description)?.len() <= 256 << 10, "it is larger than 256 KiB");
    Ok(())
}

pub(crate) fn profile(profile: &mut Profile) -> anyhow::Result<()> {
    ensure!(serde_json::to_vec(profile)?.len() <= 256 << 10, "it is larger than 256 KiB");
    ensure!(matches!(&*profile.os, "linux" | "windows"), "its os is neither linux nor windows");
    ensure!(profile.endpoints.len() <= 32, "it wants more than 32 endpoints");
    let mut seen = HashSet::new();
    for endpoint in &profile.endpoints {
        ensure!(is_word(&endpoint.name) && seen.insert(&endpoint.name), "each endpoint needs a plain name of its own");
    }
    let polling = &mut profile.polling;
    polling.batch = polling.batch.max(1);
    for interval in [&mut polling.changing_ms, &mut polling.resting_ms].into_iter().filter(|ms| **ms > 0) {
        *interval = (*interval).max(MIN_DELAY_MS);
    }
    Ok(())
}
