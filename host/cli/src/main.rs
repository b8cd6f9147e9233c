//! The `davit` command: arguments and output. The work is in the other crates.
//!
//! `main` parses the command line, starts logging and the runtime, and calls one file of `commands`. The build script
//! compiles the first-party providers, which are embedded here.

mod commands;
mod logging;
mod output;
mod runtime;
mod signals;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use davit_config::RunArgs;
use davit_config::bundled::{self, Bundle};
use davit_config::text::abbreviate;

use crate::commands::{
    autoscaler, build, check, inspect, new, providers, pull, push, run, status, submit, test, translate,
};

const BUNDLE: Bundle = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

/// The system's allocator takes a sixth of the CPU time of a burst of pods, and keeps the burst's memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Makes a backend appear as a Kubernetes node, through sandboxed WebAssembly providers.
#[derive(Parser)]
#[command(name = "davit", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run one node from flags, or many from a configuration file
    Run(Box<RunArgs>),
    /// Try the configuration, components, grants, cluster and backends, and change nothing
    Check(Box<RunArgs>),
    /// Show the running nodes' providers, health, pods and recent errors
    Status(status::Args),
    /// Show a component's version, capabilities, settings, pod features and wanted grants
    Inspect(inspect::Args),
    /// Serve a provider's node groups to cluster-autoscaler
    Autoscaler(autoscaler::Args),
    /// Test a provider with no cluster: play or record scenarios, or hold it to the interface's promises
    Test(test::Args),
    /// Run a command or a list of them on a node as a Job, and bring back logs, files and exit codes
    Submit(Box<davit_submit::Request>),
    /// Start a provider in Rust, in a new folder
    New(new::Args),
    /// Build a provider in Rust into a component
    Build(build::Args),
    /// Put a component in an OCI registry
    Push(push::Args),
    /// Fetch a component from an OCI registry
    Pull(pull::Args),
    /// Print the requests that a pod would cause, and send nothing
    Translate(translate::Args),
    /// List the bundled providers
    Providers,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Manual { folder: PathBuf },
    #[command(hide = true)]
    Version,
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    let print = |text: &str| Ok(output::print(text).map(|()| ExitCode::SUCCESS)?);
    match command {
        Command::Run(args) => run::run(*args).await,
        Command::Check(args) => check::run(*args).await,
        Command::Status(args) => status::run(args).await,
        Command::Inspect(args) => inspect::run(args).await,
        Command::Autoscaler(args) => autoscaler::run(args).await,
        Command::Test(args) => test::run(args).await,
        Command::Submit(args) => submit::run(*args).await,
        Command::New(args) => new::run(args),
        Command::Build(args) => build::run(args).await,
        Command::Push(args) => push::run(args).await,
        Command::Pull(args) => pull::run(args).await,
        Command::Translate(args) => translate::run(args).await,
        Command::Providers => providers::run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "davit", &mut script);
            print(&String::from_utf8(script)?)
        }
        Command::Manual { folder } => {
            let written = fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
            written.map(|()| ExitCode::SUCCESS).with_context(|| format!("cannot write into {}", folder.display()))
        }
        Command::Version => print(&Cli::command().render_version()),
    }
}

/// virtual-kubelet is started with flags and no subcommand, which here means `run`.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let is_provider = |argument: &OsString| argument.to_string_lossy().split('=').next() == Some("--provider");
    let lacks_subcommand = || {
        let top_level = Cli::command().ignore_errors(true).try_get_matches_from(&arguments);
        top_level.is_ok_and(|matches| matches.subcommand().is_none())
    };
    if arguments.iter().any(is_provider) && lacks_subcommand() {
        arguments.splice(1..1, ["run".into(), "--as-virtual-kubelet".into()]);
    }
    arguments
}

fn parse() -> Cli {
    Cli::try_parse_from(arguments()).unwrap_or_else(|error| {
        // clap quotes a bad value whole, however long it is.
        let message = error.to_string();
        let abbreviated = abbreviate(&message);
        if !error.use_stderr() || abbreviated == message {
            error.exit();
        }
        eprint!("{abbreviated}");
        std::process::exit(error.exit_code())
    })
}

fn main() -> ExitCode {
    let Cli { command, logging } = parse();
    logging.start();
    bundled::register(BUNDLE);
    davit_tls::install_provider();
    let outcome = runtime::start().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(command));
        // Dropping it would wait for a compilation that nobody wants any more.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        logging.report(&error);
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_clash() {
        Cli::command().debug_assert();
    }
}
