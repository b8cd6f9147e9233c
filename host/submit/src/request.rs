//! What the user asks for: the flags of `davit submit`.

use std::fs::File;
use std::io::stdin;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use davit_lifecycle::parse_amount;
use jiff::{Span, SpanRelativeTo};

use crate::commands::MOST_TASKS;
use crate::messages::say;

/// Leaves room in a pod's host name for the numbers of its round and its task.
const LONGEST_NAME: usize = 48;
const SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "ksh", "tcsh", "zsh"];

#[derive(clap::Args)]
#[command(group = ArgGroup::new("work").args(["commands", "command"]).requires("node"))]
#[command(group = ArgGroup::new("subject").args(["commands", "command", "name"]).required(true).multiple(true))]
pub struct Request {
    /// The node to run on
    #[arg(long)]
    pub(crate) node: Option<String>,
    /// A file with one shell command on each line, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "count")]
    pub(crate) commands: Option<PathBuf>,
    /// The image [default: the node's default image if it has one, or else ubuntu:latest]
    #[arg(long, requires = "work")]
    pub(crate) image: Option<String>,
    /// CPUs for each task, such as 0.5 or 2
    #[arg(long, value_parser = parse_cpu, requires = "work")]
    pub(crate) cpu: Option<u64>,
    /// Memory for each task, such as 512Mi or 1Gi
    #[arg(long, value_parser = parse_size, requires = "work")]
    pub(crate) memory: Option<u64>,
    /// Scratch disk for each task, such as 2Gi
    #[arg(long, value_parser = parse_size, requires = "work")]
    pub(crate) disk: Option<u64>,
    /// GPUs for each task
    #[arg(long, value_name = "COUNT", requires = "work")]
    pub(crate) gpu: Option<u32>,
    /// How many tasks to run; each finds its number in $JOB_COMPLETION_INDEX [default: 1]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_TASKS)), requires = "work")]
    pub(crate) count: Option<u32>,
    /// The most tasks to run at once [default: as many as fit on the node]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..), requires = "work")]
    pub(crate) parallel: Option<u32>,
    /// How many more times to try a task that fails [default: 0]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=100), requires = "work")]
    pub(crate) retries: Option<u32>,
    /// How long each attempt may take, such as 90s, 1h30m or 2d
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds, requires = "work")]
    pub(crate) timeout: Option<i32>,
    /// A variable for each task, with its value here if none is given; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]", requires = "work")]
    pub(crate) env: Vec<String>,
    /// An annotation for each task's pod; may be repeated
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = parse_pair, requires = "work")]
    pub(crate) annotations: Vec<(String, String)>,
    /// A shell script to run before the command; its variables and folder carry over
    #[arg(long, value_name = "FILE", requires = "work")]
    pub(crate) script: Option<PathBuf>,
    /// A file or folder to put in each task's working folder; may be repeated
    #[arg(long = "file", value_name = "SOURCE[:DESTINATION]", requires = "work")]
    pub(crate) files: Vec<String>,
    /// Files or folders to bring back from each task's working folder, such as '*.csv'; may be repeated
    #[arg(long = "output", value_name = "PATTERN", value_parser = parse_pattern, requires = "work")]
    pub(crate) outputs: Vec<String>,
    /// The folder for each task's files, log and exit code
    #[arg(long, value_name = "DIR")]
    pub(crate) results: Option<PathBuf>,
    /// Keep the run under this name. Alone it follows the run; with the same commands it runs what has not succeeded
    #[arg(long, value_parser = parse_name)]
    pub(crate) name: Option<String>,
    /// Do not wait for the named run
    #[arg(long, requires = "name")]
    pub(crate) detach: bool,
    /// Stop the named run, and keep what has finished
    #[arg(long, requires = "name", conflicts_with_all = ["work", "detach"])]
    pub(crate) cancel: bool,
    /// Remove the named run from the cluster, with any results that are not collected
    #[arg(long, requires = "name", conflicts_with_all = ["work", "detach", "cancel", "results"])]
    pub(crate) delete: bool,
    /// Write logs, progress and the summary to standard output as lines of JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Do not fetch and print the tasks' logs
    #[arg(long, conflicts_with = "results")]
    pub(crate) no_logs: bool,
    /// Leave a failed Job and its pods in the cluster
    #[arg(long)]
    pub(crate) keep_failed: bool,
    /// The Job's namespace [default: the kubeconfig's]
    #[arg(long, short)]
    pub(crate) namespace: Option<String>,
    /// The cluster that has the node [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The command and its arguments, which no shell interprets
    #[arg(last = true)]
    pub(crate) command: Vec<String>,
}

impl Request {
    /// What clap cannot check, or would check by quoting a secret.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.outputs.is_empty() || self.results.is_some() || self.name.is_some(),
            "--output needs --results DIR, or a --name by which to collect the files later"
        );
        self.variables()?;
        if self.command.is_empty() || !input_is_redirected() {
            return Ok(());
        }
        let advice = "standard input is not sent to the tasks; use `--commands -` for commands, or --file for data";
        ensure!(
            self.script.is_some() || !is_bare_shell(&self.command),
            "the shell would run nothing, because {advice}"
        );
        // The input is left unread, as it may belong to a loop around this program.
        if rustix::io::ioctl_fionread(stdin()).is_ok_and(|waiting| waiting > 0) {
            say(advice);
        }
        Ok(())
    }

    /// The node, which the flags' rules demand whenever there is something to run.
    pub(crate) fn node(&self) -> &str {
        self.node.as_deref().unwrap_or_default()
    }

    pub(crate) fn variables(&self) -> Result<Vec<(&str, String)>> {
        self.env.iter().map(|entry| variable(entry)).collect()
    }
}

fn variable(entry: &str) -> Result<(&str, String)> {
    let (name, value) = entry.split_once('=').map_or((entry, None), |(name, value)| (name, Some(value)));
    ensure!(
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_'),
        "--env takes NAME or NAME=VALUE, where the name has only letters, digits and _, and no digit first"
    );
    ensure!(name != "JOB_COMPLETION_INDEX", "--env cannot set {name}, which holds the task's number");
    let value = value.map(str::to_owned).or_else(|| std::env::var(name).ok());
    Ok((name, value.with_context(|| format!("--env {name}: it is not set here; export it, or give {name}=VALUE"))?))
}

fn input_is_redirected() -> bool {
    let kind = stdin().as_fd().try_clone_to_owned().and_then(|input| Ok(File::from(input).metadata()?.file_type()));
    kind.is_ok_and(|kind| kind.is_fifo() || kind.is_file() || kind.is_socket())
}

/// Whether the command is a shell that would read its commands from standard input.
fn is_bare_shell(command: &[String]) -> bool {
    let Some((program, arguments)) = command.split_first() else { return false };
    SHELLS.contains(&program.rsplit('/').next().unwrap_or_default())
        && arguments.iter().all(|word| word.starts_with('-') && !word.starts_with("--"))
}

fn parse_cpu(text: &str) -> Result<u64> {
    Ok(parse_amount("cpu", text)?)
}

fn parse_size(text: &str) -> Result<u64> {
    let bytes = parse_amount("memory", text)?;
    ensure!(bytes == 0 || bytes >= 1_000_000, "that is only {bytes} bytes; give a unit, as in 512Mi or 2Gi");
    Ok(bytes)
}

fn parse_seconds(text: &str) -> Result<i32> {
    let with_units = || {
        let duration = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        duration.as_secs().try_into().ok()
    };
    let seconds = text.parse().ok().or_else(with_units);
    seconds.filter(|seconds| *seconds > 0).context("give a second or more, as in 90s, 1h30m or 2d")
}

fn parse_pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn parse_pattern(text: &str) -> Result<String> {
    ensure!(
        !text.is_empty() && !text.starts_with(['/', '~']) && text.split('/').all(|part| part != ".."),
        "give a pattern inside the task's working folder, as in 'out/*.csv'"
    );
    Ok(text.into())
}

fn parse_name(text: &str) -> Result<String> {
    // Two hyphens in a row are kept for the names of later rounds.
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
    ensure!(
        text.len() <= LONGEST_NAME && text.split('-').all(is_word),
        "use up to {LONGEST_NAME} lower-case letters, digits and single hyphens, as in align-2"
    );
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_in_seconds_unless_it_has_units() {
        for (text, seconds) in [("90", 90), ("90s", 90), ("1h30m", 5400), ("2d", 172_800)] {
            assert_eq!(parse_seconds(text).unwrap(), seconds, "{text}");
        }
        for text in ["0", "-5s", "soon", "10ms", "9999999h"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bad_variable_is_not_quoted() {
        assert!(!variable("MY TOKEN=hunter2").unwrap_err().to_string().contains("hunter2"));
    }
}
