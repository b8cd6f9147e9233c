//! What a running process tells about itself.

mod board;
mod http;
mod metrics;

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use davit_sandbox::Sandbox;
use prometheus_client::registry::Registry;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UnixListener};

pub use self::board::{Board, Health, NodeReport, NodeView, ProcessReport, Report};
use crate::config::values::Address;
use crate::{files, listen};

/// `accept` fails at once, again and again, while the process is out of files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Removes the status socket when dropped.
pub struct Monitor(Option<PathBuf>);

impl Drop for Monitor {
    fn drop(&mut self) {
        // `davit status` clears away any that is left.
        let _ = self.0.as_ref().map(std::fs::remove_file);
    }
}

pub fn start(board: &Arc<Board>, sandbox: &Sandbox, metrics_addr: Option<Address>) -> Result<Monitor> {
    if let Some(Address(address)) = metrics_addr {
        let listener = TcpListener::from_std(listen::bind(address, "--metrics-addr")?)?;
        let mut registry = Registry::default();
        sandbox.register_metrics(&mut registry);
        registry.register_collector(Box::new(metrics::Figures(board.clone())));
        tokio::spawn(http::serve(listener, board.clone(), registry));
    }
    let socket = serve_status(board.clone()).inspect_err(|error| {
        tracing::warn!(
            "`davit status` will not see this process; set DAVIT_RUNTIME_DIR to a writable folder: {error:#}"
        );
    });
    Ok(Monitor(socket.ok()))
}

/// Writes the report to whoever connects. Errors name tenants' pods, so only this user can.
fn serve_status(board: Arc<Board>) -> Result<PathBuf> {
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
            let report = serde_json::to_vec(&board.report()).unwrap_or_default();
            tokio::spawn(async move { stream.write_all(&report).await });
        }
    });
    Ok(path)
}
