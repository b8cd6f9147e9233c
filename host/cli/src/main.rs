//! The `davit` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Makes a backend appear as a Kubernetes node, through sandboxed WebAssembly providers.
#[derive(Parser)]
#[command(name = "davit", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "davit", &mut std::io::stdout());
            Ok(ExitCode::SUCCESS)
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    dispatch(Cli::parse().command).await.unwrap_or_else(|error| {
        eprintln!("davit: {error:#}");
        ExitCode::FAILURE
    })
}
