//! What a running process tells about itself.

mod http;
mod metrics;
mod report;
mod socket;
mod state;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use davit_config::Address;
use davit_sandbox::Sandbox;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

pub use self::report::{Health, NodeReport, ProcessReport, Report};
pub use self::socket::ask_all;
pub use self::state::{NodeState, ProcessState, UnstartedNode};
use crate::listen;

/// Removes the status socket when dropped.
pub struct Monitor(Option<PathBuf>);

impl Drop for Monitor {
    fn drop(&mut self) {
        // `davit status` clears away any that is left.
        let _ = self.0.as_ref().map(std::fs::remove_file);
    }
}

pub fn start(state: &Arc<ProcessState>, sandbox: &Sandbox, metrics_addr: Option<Address>) -> Result<Monitor> {
    if let Some(Address(address)) = metrics_addr {
        let listener = TcpListener::from_std(listen::bind(address, "--metrics-addr")?)?;
        let mut registry = Registry::default();
        sandbox.register_metrics(&mut registry);
        registry.register_collector(Box::new(metrics::StateCollector(state.clone())));
        tokio::spawn(http::serve(listener, state.clone(), registry));
    }
    let socket = socket::serve(state.clone()).inspect_err(|error| {
        tracing::warn!(
            "`davit status` will not see this process; set DAVIT_RUNTIME_DIR to a writable folder: {error:#}"
        );
    });
    Ok(Monitor(socket.ok()))
}
