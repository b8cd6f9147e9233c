//! Exec probes, run by a program that stays in the container.
//!
//! Each of Podman's execs costs it some 60 ms of CPU time, and leaves two processes behind for five minutes. So a
//! container with exec probes gets `programs/prober.rs`, and the host keeps the connection to it between calls.

use davit_sdk::*;

use crate::api;
use crate::archive::Entry;
use crate::frames::Frames;
use crate::translate::layout;
use crate::translate::nesting::clean;
use crate::{execs, pausing, programs, provider};

/// The prober's own limits.
const LARGEST_REQUEST: usize = 16 << 10;
const MOST_WORDS: usize = 255;
/// After this long, a probe may be waiting for a container that is paused.
const SLOW_MS: u32 = 250;
/// How long a container in which the prober did not run gets ordinary execs.
const GIVEN_UP_MS: u32 = 600_000;

/// The file to write for a container that should have the prober.
pub fn file_for(workload: &Workload, container: &Container, settings: &Settings) -> Result<Option<Entry>> {
    let mut probes = container.liveness.iter().chain(&container.readiness);
    let is_probed = probes.any(|probe| matches!(probe.action, ProbeAction::Exec(_)));
    // Its mount point would be made in the pod's volume.
    let replaces_dev = container.mounts.iter().any(|mount| clean(&mount.path) == "/dev");
    // Such a profile may allow the probe's command its system calls, and not the prober its own.
    let has_own_profile = container.security.seccomp.starts_with("Localhost");
    // It would outlive the container, which Podman would then refuse to clean up.
    let shares_processes = workload.share_processes || workload.host_pid;
    if !is_probed || replaces_dev || has_own_profile || shares_processes || !settings.flag(provider::PROBER) {
        return Ok(None);
    }
    Ok(programs::find()?.map(|programs| Entry::file(layout::prober(&container.name), 0o755, programs.prober)))
}

/// The command's exit code and output, or none if it needs an ordinary exec.
pub fn run(instance: &str, command: &[String]) -> Result<Option<(i32, Vec<u8>)>> {
    let given_up = format!("no-prober/{instance}");
    let is_wanted = !cache::is_marked(&given_up) && Settings::load().flag(provider::PROBER);
    let Some(request) = request(command).filter(|_| is_wanted) else { return Ok(None) };
    let kept = host::take_pipe(instance);
    let has_served = kept.is_some();
    let Some(prober) = kept.map_or_else(|| start(instance), |kept| Ok(Some(kept)))? else {
        cache::mark(&given_up, GIVEN_UP_MS);
        return Ok(None);
    };
    let Some(Answer { errno, code, output }) = ask(instance, &prober, &request)? else {
        if !has_served {
            cache::mark(&given_up, GIVEN_UP_MS);
        }
        // The host tries again at once.
        return Err(Error::unavailable("the prober in the container ended"));
    };
    host::keep_pipe(instance, prober);
    // The runtime may be able to start what the prober cannot, and otherwise says why in its own words.
    Ok((errno == 0).then_some((code.into(), output)))
}

fn request(command: &[String]) -> Option<Vec<u8>> {
    let words: Vec<_> = command.iter().flat_map(|word| word.bytes().chain([0])).collect();
    let fits = (1..=MOST_WORDS).contains(&command.len()) && words.len() <= LARGEST_REQUEST;
    let is_text = command.iter().all(|word| !word.contains('\0'));
    (fits && is_text).then(|| [&(words.len() as u16).to_be_bytes(), &words[..]].concat())
}

/// None if the container does not have it.
fn start(instance: &str) -> Result<Option<Pipe>> {
    let mounts = api::inspect(instance)?.map(|container| container.mounts).unwrap_or_default();
    if !mounts.iter().any(|mount| mount.destination == layout::PROBER_IN_CONTAINER) {
        return Ok(None);
    }
    let (_, prober) = execs::start(instance, &strings([layout::PROBER_IN_CONTAINER]), true, false, (0, 0))?;
    Ok(Some(prober))
}

#[derive(Debug, PartialEq)]
struct Answer {
    errno: u8,
    code: u8,
    output: Vec<u8>,
}

impl Answer {
    /// None until it has all come.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[errno, code, high, low], rest) = bytes.split_first_chunk()?;
        Some(Self { errno, code, output: rest.get(..u16::from_be_bytes([high, low]).into())?.to_vec() })
    }
}

/// None if the prober ended.
fn ask(instance: &str, prober: &Pipe, request: &[u8]) -> Result<Option<Answer>> {
    if prober.write(request).is_err() {
        return Ok(None);
    }
    if wait(&[(prober, Interest::Read)], Some(SLOW_MS)).is_none() {
        refuse_if_paused(instance)?;
    }
    let (mut frames, mut heard) = (Frames::default(), Vec::new());
    while let Ok(Some(message)) = prober.read() {
        // Standard error has only Podman's complaints.
        frames.push(&message, |stderr, data| heard.extend(data.iter().filter(|_| !stderr)));
        if let Some(answer) = Answer::parse(&heard) {
            return Ok(Some(answer));
        }
    }
    refuse_if_paused(instance).map(|()| None)
}

/// The pause is the provider's own doing, so the probe does not count.
fn refuse_if_paused(instance: &str) -> Result<()> {
    if pausing::has_status(instance, "paused")? { Err(Error::unavailable("the container is paused")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_the_prober_cannot_take_gets_no_request() {
        assert_eq!(request(&strings(["a", "", "b c"])).unwrap(), b"\0\x07a\0\0b c\0");
        let too_many = vec![String::new(); MOST_WORDS + 1];
        for command in [vec![], strings(["a\0b"]), vec!["a".repeat(LARGEST_REQUEST)], too_many] {
            assert_eq!(request(&command), None);
        }
    }

    #[test]
    fn only_a_whole_answer_counts() {
        let wire = b"\0\x07\0\x02no";
        assert!((0..wire.len()).all(|end| Answer::parse(&wire[..end]).is_none()));
        assert_eq!(Answer::parse(wire), Some(Answer { errno: 0, code: 7, output: b"no".into() }));
    }
}
