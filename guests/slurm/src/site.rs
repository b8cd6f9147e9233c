//! Calls of `davit-runner` on the login node, which is copied there when it is missing.

use davit_sdk::*;
use davit_slurm_protocol::after_greeting;
use davit_slurm_protocol::login::{Call, Failure, FailureKind, Request};
use serde::de::DeserializeOwned;

use crate::options::Options;

pub const ENDPOINT: &str = "login";
static RUNNER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/davit-runner"));
/// The exit code by which the script says that the runner is missing.
const MISSING: i32 = 97;

/// A pod's name on the site.
pub fn key(id: &WorkloadId) -> String {
    format!("{}.{}", id.uid, id.attempt)
}

pub fn id_of(key: &str) -> Option<WorkloadId> {
    let (uid, attempt) = key.rsplit_once('.')?;
    Some(WorkloadId { uid: uid.into(), attempt: attempt.parse().ok()?, ..WorkloadId::default() })
}

pub struct Site {
    pub options: Options,
}

impl Site {
    pub fn load() -> Result<Self> {
        Options::load().map(|options| Self { options })
    }

    /// Each build has its own file, since jobs that are queued or running still need theirs.
    fn runner(&self) -> String {
        let bundled = || format!("{}/bin/davit-runner-{}", self.options.work_dir, env!("RUNNER_DIGEST"));
        self.options.settings.get("runner").map_or_else(bundled, |path| path.trim().into())
    }

    /// `setup` may print, and may change the folder.
    fn words<T>(&self, arguments: &[&str], run: impl FnOnce(&[&str]) -> T) -> T {
        let setup = self.options.settings.get("setup").map(|setup| format!("{{ {setup}\n}} >&2 </dev/null; cd\n"));
        let script =
            format!("test -x \"$0\" || exit {MISSING}; {}exec \"$0\" \"$@\"", setup.as_deref().unwrap_or_default());
        run(&[&[if setup.is_some() { "bash" } else { "sh" }, "-c", &script, &self.runner()], arguments].concat())
    }

    pub fn spawn(&self, arguments: &[&str]) -> Result<ssh::Process> {
        self.words(arguments, |words| ssh::spawn(ENDPOINT, words))
    }

    pub fn request(&self, call: Call) -> Vec<u8> {
        let mut line = serde_json::to_vec(&Request { node: self.options.node.clone(), call }).unwrap_or_default();
        line.push(b'\n');
        line
    }

    pub fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let request = self.request(call);
        let run = || self.words(&["login"], |words| ssh::run(ENDPOINT, words, &request));
        let mut output = run()?;
        if output.exit_code == Some(MISSING) {
            self.install()?;
            output = run()?;
        }
        match after_greeting(&output.stdout) {
            Some(line) if line.ends_with(b"\n") => reply(line),
            Some(_) => Err(Error::unknown_outcome(complaint(&output))),
            None => Err(Error::unavailable(complaint(&output))),
        }
    }

    fn install(&self) -> Result<()> {
        if RUNNER.is_empty() || self.options.settings.get("runner").is_some() {
            let fix = "build davit-runner for the site, copy it there, and give its path in setting `runner`";
            return Err(Error::invalid(format!("the site has no program {}: {fix}", self.runner())));
        }
        let folder = format!("{}/bin", self.options.work_dir);
        let made = ssh::run(ENDPOINT, &["sh", "-c", "umask 077; mkdir -p -- \"$0\"", &folder], b"")?;
        if made.exit_code != Some(0) {
            let cause = String::from_utf8_lossy(&made.stderr);
            return Err(Error::unavailable(format!("cannot make a folder in `work-dir`: {}", cause.trim())));
        }
        ssh::write_file(ENDPOINT, &self.runner(), 0o700, RUNNER)
            .map_err(|error| error.context("cannot copy davit-runner to `work-dir`"))
    }
}

pub fn reply<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    let reply = serde_json::from_slice::<Result<T, Failure>>(line);
    reply
        .map_err(|_| Error::unknown_outcome("davit-runner's reply cannot be read; if you built it, build it again"))?
        .map_err(error)
}

pub fn error(failure: Failure) -> Error {
    let kind = match failure.kind {
        FailureKind::Invalid => ErrorKind::Invalid,
        FailureKind::NoCapacity => ErrorKind::NoCapacity,
        FailureKind::Unavailable => ErrorKind::Unavailable,
        FailureKind::UnknownOutcome => ErrorKind::UnknownOutcome,
    };
    Error::new(kind, failure.message).with_reason(failure.reason)
}

/// Why the runner gave no answer.
pub fn complaint(output: &ssh::Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let last_lines: Vec<_> = stderr.lines().rev().take(3).collect();
    let advice = match output.exit_code {
        Some(MISSING | 126) => {
            ". `work-dir` must allow programs to run, and another kind of machine needs setting `runner`"
        }
        _ => "",
    };
    format!(
        "davit-runner failed on the login node: {}{advice}",
        last_lines.into_iter().rev().collect::<Vec<_>>().join(" ")
    )
}
