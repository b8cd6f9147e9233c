//! Becoming the container's first process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{convert, env};

use anyhow::{Context, Result, bail};
use rustix::thread::UnshareFlags;

use super::identity::{self, User};
use super::{GREETING_FD, Launch, PRIVATE_DIR, mounts};
use crate::{files, os};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Where Apptainer puts a GPU's libraries.
const LIBRARIES: &str = "/.singularity.d/libs";

/// Sends the job a socket for sessions and a pipe. The pipe ends in silence if the command starts, and with the cause
/// if it does not. A task other than the first has no one to greet.
pub fn run() -> Result<()> {
    let Some(greeting) = os::inherited(GREETING_FD) else { return become_command(None).map(drop) };
    let (sessions, theirs) = UnixStream::pair()?;
    let (outcome, mut cause) = io::pipe()?;
    os::send_fds(&greeting.into(), &[theirs.as_fd(), outcome.as_fd()])?;
    let Err(error) = become_command(Some(sessions.into()));
    Ok(write!(cause, "{error:#}")?)
}

fn become_command(sessions: Option<OwnedFd>) -> Result<convert::Infallible> {
    let launch: Launch = files::read_json(&Path::new(PRIVATE_DIR).join("launch.json"))?.context("it has no launch")?;
    let (container, config) = (&launch.container, launch.config.clone().unwrap_or_default());
    let dir = [&container.working_dir, &config.working_dir].into_iter().find(|dir| !dir.is_empty());
    let dir = Path::new(dir.map_or("/", String::as_str));
    let user = if launch.user_namespaces { User::wanted(&container.security, &config.user)? } else { User::account() };
    if launch.user_namespaces {
        os::unshare_as(user.uid, user.gid, UnshareFlags::NEWNS | UnshareFlags::NEWUTS)
            .context("cannot make a user namespace; if the site forbids them, set `user-namespaces` to false")?;
        if !launch.hostname.is_empty() {
            rustix::system::sethostname(launch.hostname.as_bytes())?;
        }
        launch.mounts.iter().try_for_each(mounts::place)?;
    } else {
        launch.mounts.iter().for_each(mounts::link);
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot use {} as the working directory", dir.display()))?;
    if launch.user_namespaces {
        mounts::seal(container.security.read_only_root)?;
        identity::limit_capabilities(&container.security)?;
    }
    // Should memory run out, the kernel must take a container and not the runner, which reports it.
    let _ = File::create("/proc/self/oom_score_adj").and_then(|mut file| file.write_all(b"999"));

    let environment = environment(&launch, &user);
    let inside = |program: &str| {
        let mut command = Command::new(program);
        command.env_clear().envs(&environment).current_dir(dir);
        command
    };
    if let Some(sessions) = sessions {
        let mut server = inside("/proc/self/exe");
        server.arg0("davit-runner").arg("serve").stdin(sessions).stdout(Stdio::null()).stderr(Stdio::null());
        os::new_session(&mut server, false);
        server.spawn().context("cannot start the runner's server")?;
    }
    let words = words(&launch);
    let Some((program, arguments)) = words.split_first() else {
        bail!("neither the pod nor the image gives a command")
    };
    let mut command = inside(program);
    os::new_session(command.args(arguments), container.tty && container.launcher.is_none());
    Err(command.exec()).with_context(|| format!("exec: {program:?}"))
}

fn words(Launch { container, config, .. }: &Launch) -> Vec<String> {
    let (entrypoint, defaults) = match config.clone() {
        _ if !container.command.is_empty() => (container.command.clone(), Vec::new()),
        Some(config) => (config.entrypoint.unwrap_or_default(), config.cmd.unwrap_or_default()),
        None => (vec!["/.singularity.d/runscript".into()], Vec::new()),
    };
    [entrypoint, if container.args.is_empty() { defaults } else { container.args.clone() }].concat()
}

/// What Apptainer passed on, less its own additions, under the image's variables and then the pod's.
fn environment(launch: &Launch, user: &User) -> BTreeMap<String, String> {
    let is_addition = |name: &str, value: &str| match name {
        "PS1" | "PROMPT_COMMAND" | "SHLVL" | "PWD" | "HOME" | "TERM" => true,
        "LANG" => value == "C",
        "LD_LIBRARY_PATH" => value == LIBRARIES,
        // It keeps an image's run script from evaluating its arguments.
        _ if name.ends_with("_NO_EVAL") => launch.config.is_some(),
        _ => name.starts_with("APPTAINER_") || name.starts_with("SINGULARITY_"),
    };
    let inherited = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut variables: BTreeMap<_, _> = inherited.filter(|(name, value)| !is_addition(name, value)).collect();
    variables.insert("HOSTNAME".into(), rustix::system::uname().nodename().to_string_lossy().into_owned());
    variables.extend(launch.container.tty.then(|| ("TERM".into(), "xterm".into())));
    let of_image = launch.config.iter().flat_map(|config| config.env.iter().flatten());
    variables
        .extend(of_image.filter_map(|entry| entry.split_once('=')).map(|(name, value)| (name.into(), value.into())));
    variables
        .extend(launch.container.env.iter().map(|(name, value)| (name.clone(), value.clone().unwrap_or_default())));

    variables.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
    if variables.get("HOME").is_none_or(String::is_empty) {
        variables.insert("HOME".into(), user.home.clone());
    }
    if fs::read_dir(LIBRARIES).is_ok_and(|mut libraries| libraries.next().is_some()) {
        let paths = variables.entry("LD_LIBRARY_PATH".into()).or_default();
        *paths = [paths.as_str(), LIBRARIES].join(":").trim_start_matches(':').into();
    }
    variables
}
