//! What the user asks for: the flags of `davit submit`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use davit_lifecycle::parse_amount;

const MOST_TASKS: i64 = 10_000;

#[derive(clap::Args)]
pub struct Request {
    /// The node to run on
    #[arg(long)]
    pub(crate) node: String,
    /// The image [default: the node's default image if it has one, or else ubuntu:latest]
    #[arg(long)]
    pub(crate) image: Option<String>,
    /// CPUs for each task, such as 0.5 or 2
    #[arg(long, value_parser = parse_cpu)]
    pub(crate) cpu: Option<u64>,
    /// Memory for each task, such as 512Mi or 1Gi
    #[arg(long, value_parser = parse_size)]
    pub(crate) memory: Option<u64>,
    /// Scratch disk for each task, such as 2Gi
    #[arg(long, value_parser = parse_size)]
    pub(crate) disk: Option<u64>,
    /// How many tasks to run; each finds its number in $JOB_COMPLETION_INDEX
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MOST_TASKS))]
    pub(crate) count: u32,
    /// A shell script to run before the command; its variables and folder carry over
    #[arg(long, value_name = "FILE")]
    pub(crate) script: Option<PathBuf>,
    /// A file to put in each task's working folder; may be repeated
    #[arg(long = "file", value_name = "SOURCE[:DESTINATION]")]
    pub(crate) files: Vec<String>,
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
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<String>,
}

fn parse_cpu(text: &str) -> Result<u64> {
    Ok(parse_amount("cpu", text)?)
}

fn parse_size(text: &str) -> Result<u64> {
    let bytes = parse_amount("memory", text)?;
    ensure!(bytes == 0 || bytes >= 1_000_000, "that is only {bytes} bytes; give a unit, as in 512Mi or 2Gi");
    Ok(bytes)
}
