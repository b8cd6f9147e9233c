//! The flags of `davit test --contract`.

use davit_config::Allowance;

#[derive(clap::Args)]
#[group(id = "contract-options")]
#[command(next_help_heading = "With --contract")]
pub struct Options {
    /// An image with `sh` and the usual tools, and no entrypoint
    #[arg(long, default_value = "busybox:1.36", requires = "contract")]
    pub(super) image: String,
    /// The backend only pretends to run commands, so ask only that pods are accepted
    #[arg(long, requires = "contract")]
    pub(super) simulated: bool,
    /// Also try the features that reach the backend's machine: host-path, host-namespaces, privileged
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "contract")]
    pub(super) allow: Vec<Allowance>,
    /// Also add one server to this node group, and destroy it again
    #[arg(long, value_name = "ID", requires = "contract")]
    pub(super) group: Option<String>,
    /// How long to wait for the backend to do any one thing
    #[arg(long, value_name = "SECONDS", default_value_t = 300, requires = "contract")]
    pub(super) timeout: u64,
}
