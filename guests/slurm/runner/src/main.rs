//! The `slurm` provider's hands on the site. The provider copies this static program there, so nothing is installed.
//!
//! - On the login node, [`login`] answers the provider's requests. Only it submits and cancels jobs.
//! - As the job, [`job`] does a kubelet's work for one pod, and needs no connection to Davit.
//! - Inside each container, [`container`] sets the process up, and then serves its execs, probes and port-forwards.
//!
//! They meet in the pod's [`folder`] on the shared file system.

mod command;
mod container;
mod failure;
mod files;
mod folder;
mod images;
mod job;
mod login;
mod os;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::folder::PodFolder;

fn run(words: &[&str]) -> Result<u8> {
    match words {
        ["login"] => login::serve()?,
        ["pull"] => login::pulls::pull()?,
        ["connect", dir] => login::connect(&PodFolder::new(dir))?,
        ["relay", socket] => job::sessions::relay(Path::new(socket))?,
        ["job", dir] => return job::run(PodFolder::new(dir)),
        ["task", dir, container] => return job::tasks::run_one(&PodFolder::new(dir), container),
        ["hold", ip] => job::network::hold(ip.parse()?)?,
        ["enter", holder, program, arguments @ ..] => job::network::enter(holder, program, arguments)?,
        ["start"] => container::start::run()?,
        ["serve"] => container::serve::run()?,
        _ => bail!("only Davit's slurm provider runs this program"),
    }
    Ok(0)
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match run(&words.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(code) => code.into(),
        Err(error) => {
            eprintln!("davit-runner: {error:#}");
            ExitCode::FAILURE
        }
    }
}
