//! `davit submit`: runs a command on a node as a Job, and exits with its status.

use std::process::ExitCode;

use anyhow::Result;
use davit_submit::Request;

use crate::signals;

pub async fn run(request: Request) -> Result<ExitCode> {
    Ok(davit_submit::run(request, signals::stopped).await.into())
}
