//! The Unix socket over which `davit status` asks a running process for its report.

use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use davit_config::files;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::report::Report;
use super::state::ProcessState;
use crate::listen::ACCEPT_PAUSE;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Writes the report to whoever connects. Errors name tenants' pods, so only this user can.
pub fn serve(state: Arc<ProcessState>) -> Result<PathBuf> {
    let folder = files::runtime_folder().context("there is no home folder")?;
    // A process ID would not do: in containers that share the folder they are all 1.
    let path = folder.join(format!("{:08x}.sock", fastrand::u32(..)));
    let bind = || {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        UnixListener::bind(&path)
    };
    let listener = bind().with_context(|| path.display().to_string())?;
    tokio::spawn(async move {
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let report = serde_json::to_vec(&state.report()).unwrap_or_default();
            tokio::spawn(async move { stream.write_all(&report).await });
        }
    });
    Ok(path)
}

/// The report of each process that has a socket in the runtime folder.
pub async fn ask_all(folder: &Path) -> Vec<Result<Report>> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let sockets = paths.filter(|path| path.extension().is_some_and(|extension| extension == "sock"));
    let answers = futures::future::join_all(sockets.map(ask)).await;
    answers.into_iter().filter_map(Result::transpose).collect()
}

/// None if the process has gone.
async fn ask(socket: PathBuf) -> Result<Option<Report>> {
    let read = async {
        let mut stream = match UnixStream::connect(&socket).await {
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                let _ = std::fs::remove_file(&socket);
                return Ok(None);
            }
            connected => connected?,
        };
        let mut report = Vec::new();
        stream.read_to_end(&mut report).await?;
        anyhow::Ok(Some(serde_json::from_slice(&report)?))
    };
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, read).await.context("it may be paused").flatten();
    answer.with_context(|| format!("the process at {} does not answer", socket.display()))
}
