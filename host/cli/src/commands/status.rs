//! `davit status`: asks this user's running processes about their nodes.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use davit_config::files;
use davit_config::text::one_line;
use davit_daemon::{Health, NodeReport, ProcessReport};
use serde::Serialize;

use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Only these nodes
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Only the processes that run this file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The form of the answer
    #[arg(short, long, default_value = "table")]
    output: Format,
    /// The same as --output json
    #[arg(long, conflicts_with = "output")]
    json: bool,
}

#[derive(Default, Serialize)]
struct Status {
    processes: Vec<ProcessReport>,
    nodes: Vec<NodeReport>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let folder = files::runtime_folder().context("there is no home folder; set DAVIT_RUNTIME_DIR")?;
    let wanted = args.config.as_deref().map(real_path);
    let mut status = Status::default();
    for answer in davit_daemon::ask_all(&folder).await {
        match answer {
            Ok(report) if wanted.is_none() || wanted == report.process.config.as_deref().map(real_path) => {
                status.processes.push(report.process);
                status.nodes.extend(report.nodes);
            }
            Ok(_) => {}
            Err(error) => eprintln!("davit: {error:#}"),
        }
    }
    ensure!(
        !status.processes.is_empty(),
        "found no running `davit run`{} in {}; ask as the user that runs it, with the same DAVIT_RUNTIME_DIR",
        args.config.map(|path| format!(" --config {}", path.display())).unwrap_or_default(),
        folder.display()
    );
    for name in &args.nodes {
        ensure!(status.nodes.iter().any(|node| node.name == *name), "no running process has a node named {name}");
    }
    status.nodes.retain(|node| args.nodes.is_empty() || args.nodes.contains(&node.name));
    status.nodes.sort_by(|a, b| (&a.name, a.pid).cmp(&(&b.name, b.pid)));
    let as_json = args.json || args.output == Format::Json;
    output::print(&if as_json { serde_json::to_string_pretty(&status)? + "\n" } else { render(&status)? })?;
    Ok(ExitCode::SUCCESS)
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_default()
}

/// What is wrong with a node, if anything.
fn summary(node: &NodeReport) -> String {
    let is_healthy = matches!(node.health, Health::Ready | Health::Standby);
    let refused: u64 = node.refused_pods.values().sum();
    let remarks = [
        (!is_healthy).then(|| node.message.clone()),
        node.swap_error.as_ref().map(|_| "a swap was refused".to_owned()),
        (refused > 0).then(|| format!("{refused} pod(s) refused")),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn render(status: &Status) -> Result<String> {
    let head = ["NODE", "HEALTH", "PODS", "PROVIDER", "VERSION", "SHA-256", "PID", "MESSAGE"].map(String::from);
    let row = |node: &NodeReport| {
        [
            node.name.clone(),
            format!("{:?}", node.health),
            node.pods.to_string(),
            node.provider.clone(),
            node.version.clone(),
            node.digest.chars().take(12).collect(),
            node.pid.to_string(),
            summary(node),
        ]
    };
    let mut text = output::table("", std::iter::once(head).chain(status.nodes.iter().map(row)));
    for process in &status.processes {
        if !process.serving {
            writeln!(text, "\nProcess {} is starting or stopping.", process.pid)?;
        }
        if let Some(error) = &process.config_error {
            writeln!(text, "\nProcess {}: {}", process.pid, one_line(error))?;
        }
    }
    for node in status.nodes.iter().filter(|node| !node.refused_pods.is_empty()) {
        let counts = node.refused_pods.iter().map(|(reason, count)| [reason.clone(), count.to_string()]);
        write!(text, "\nRefused pods on {}:\n{}", node.name, output::table("  ", counts))?;
    }
    for node in status.nodes.iter().filter(|node| !node.recent_errors.is_empty()) {
        let errors = node.recent_errors.iter().map(|error| [format!("{:.0}", error.time), error.message.clone()]);
        write!(text, "\nRecent errors on {}:\n{}", node.name, output::table("  ", errors))?;
    }
    Ok(text)
}
