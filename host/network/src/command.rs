//! Runs the machine's own network tools.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use tokio::time::timeout;

const FINISH_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Tool {
    program: &'static str,
    package: &'static str,
}

pub(crate) const IP: Tool = Tool { program: "ip", package: "iproute2" };
pub(crate) const NFT: Tool = Tool { program: "nft", package: "nftables" };
pub(crate) const IPTABLES_LEGACY: Tool = Tool { program: "iptables-legacy", package: "iptables" };
pub(crate) const IP6TABLES_LEGACY: Tool = Tool { program: "ip6tables-legacy", package: "iptables" };

impl Tool {
    /// Returns what it printed.
    pub async fn run(self, arguments: &[&str]) -> Result<String> {
        let Self { program, package } = self;
        let running = Command::new(program).args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
        let output = timeout(FINISH_WITHIN, running)
            .await
            .with_context(|| format!("`{program}` did not finish"))?
            .with_context(|| {
                format!(
                    "cannot run `{program}`; install the package {package} and put it on the PATH, or in a container \
                     use the image that `--target tunnel` builds"
                )
            })?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.lines().next().unwrap_or_default();
        let advice = if complaint.contains("not permitted") { "; run Davit as root" } else { "" };
        ensure!(output.status.success(), "`{program}` failed: {complaint}{advice}");
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
