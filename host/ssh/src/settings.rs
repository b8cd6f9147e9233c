//! How to reach an account.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use crate::destination::Destination;

/// Given a name and its addresses, it gives those that may be dialled, or says why none may.
pub type AddressFilter = Arc<dyn Fn(&str, Vec<SocketAddr>) -> Result<Vec<SocketAddr>, String> + Send + Sync>;

pub struct Settings {
    pub destination: Destination,
    pub route: Route,
    pub max_sessions: NonZeroUsize,
}

pub enum Route {
    /// A connection of our own, through each jump host in turn. `filter` judges the first host, which alone is dialled.
    Direct { keys: Keys, known_hosts: PathBuf, jumps: Vec<Destination>, filter: AddressFilter },
    /// The control socket of a connection that the user opened with OpenSSH.
    Control(PathBuf),
}

/// Where the keys to sign in with are. They are read for each connection, so they may be replaced at any time.
#[derive(Clone, Default)]
pub struct Keys {
    pub identity_file: Option<PathBuf>,
    pub passphrase_file: Option<PathBuf>,
    /// By default the identity file's name with `-cert.pub`, if that exists.
    pub certificate_file: Option<PathBuf>,
    pub agent_socket: Option<PathBuf>,
}
