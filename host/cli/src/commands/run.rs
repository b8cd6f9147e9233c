//! `davit run`: runs nodes until it is told to stop.

use std::process::ExitCode;

use anyhow::Result;
use davit_config::RunArgs;

use crate::signals;

pub async fn run(args: RunArgs) -> Result<ExitCode> {
    davit_daemon::run(args, signals::stopped).await?;
    Ok(ExitCode::SUCCESS)
}
