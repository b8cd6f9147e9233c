//! Making a connection of our own: dialling, the jump hosts, the host's key and the sign-in.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use russh::client::{Config, DisconnectReason, Handle, Handler, connect_stream};
use russh::keys::{Algorithm, PublicKeyOrCertificate};
use russh::{Preferred, kex};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::destination::Destination;
use crate::holdoff::Failure;
use crate::identity::{Identity, Verdict};
use crate::known_hosts::KnownHost;
use crate::settings::{AddressFilter, Keys};

const DIAL_TIME: Duration = Duration::from_secs(8);
/// A busy login node's PAM can be slow.
const STEP_TIME: Duration = Duration::from_secs(30);
/// A silent connection is given up at the third of these.
const KEEPALIVE: Duration = Duration::from_secs(10);

pub(crate) struct Connection {
    pub server: Handle<Guard>,
    /// They carry the connection, and close when dropped.
    _jumps: Vec<Handle<Guard>>,
}

/// Judges one server's key, and notes how its connection ends.
pub(crate) struct Guard {
    known: KnownHost,
    was_dismissed: Arc<AtomicBool>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeError {
    #[error("{0:#}")]
    HostKey(anyhow::Error),
    #[error(transparent)]
    Protocol(#[from] russh::Error),
}

impl Handler for Guard {
    type Error = HandshakeError;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, HandshakeError> {
        self.known.verify(key, seconds_now()).map(|()| true).map_err(HandshakeError::HostKey)
    }

    async fn disconnected(&mut self, reason: DisconnectReason<HandshakeError>) -> Result<(), HandshakeError> {
        self.was_dismissed.store(matches!(reason, DisconnectReason::ReceivedDisconnect(_)), Ordering::Relaxed);
        Ok(())
    }
}

fn seconds_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

fn unusable(error: anyhow::Error) -> Failure {
    Failure::Unusable(format!("{error:#}"))
}

fn unreachable(server: &Destination, cause: impl std::fmt::Display) -> Failure {
    Failure::Unreachable(format!("cannot connect to {server}: {cause}; check the address and that the server is up"))
}

impl Connection {
    pub async fn open(
        destination: &Destination,
        jumps: &[Destination],
        keys: &Keys,
        known_hosts: &Path,
        filter: &AddressFilter,
    ) -> Result<Self, Failure> {
        let loaded = timeout(STEP_TIME, Identity::load(keys)).await;
        let mut identity =
            loaded.map_err(|_| Failure::Unusable("reading the SSH keys timed out".into()))?.map_err(unusable)?;
        let mut hops = jumps.iter().chain([destination]);
        let first = hops.next().unwrap_or(destination);
        let known = KnownHost::read(known_hosts, first).map_err(unusable)?;
        let mut server = sign_in(dial(first, filter).await?, first, known, &mut identity).await?;
        let mut passed = Vec::new();
        for hop in hops {
            let known = KnownHost::read(known_hosts, hop).map_err(unusable)?;
            let forwarding = server.channel_open_direct_tcpip(&hop.host, hop.port.into(), "127.0.0.1", 0);
            let forwarded = timeout(STEP_TIME, forwarding).await.map_err(|_| unreachable(hop, "it timed out"))?;
            let channel = forwarded.map_err(|error| unreachable(hop, format!("the jump host says: {error}")))?;
            let next = sign_in(channel.into_stream(), hop, known, &mut identity).await?;
            passed.push(std::mem::replace(&mut server, next));
        }
        Ok(Self { server, _jumps: passed })
    }
}

/// What is checked is what is dialled. A literal address names itself, and needs no check.
async fn dial(server: &Destination, filter: &AddressFilter) -> Result<TcpStream, Failure> {
    let addresses = match server.host.parse::<IpAddr>() {
        Ok(address) => vec![SocketAddr::new(address, server.port)],
        Err(_) => {
            let found = tokio::net::lookup_host((&*server.host, server.port)).await;
            filter(&server.host, found.map_err(|error| unreachable(server, error))?.collect())
                .map_err(Failure::Unusable)?
        }
    };
    let mut cause = "its name has no address".to_owned();
    for address in addresses {
        match timeout(DIAL_TIME, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => {
                stream.set_nodelay(true).map_err(|error| unreachable(server, error))?;
                return Ok(stream);
            }
            Ok(Err(error)) => cause = error.to_string(),
            Err(_) => cause = "it timed out".into(),
        }
    }
    Err(unreachable(server, cause))
}

async fn sign_in(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    server: &Destination,
    known: KnownHost,
    identity: &mut Identity,
) -> Result<Handle<Guard>, Failure> {
    let was_dismissed = Arc::<AtomicBool>::default();
    let config = Arc::new(config(&known));
    let handshake = connect_stream(config, stream, Guard { known, was_dismissed: was_dismissed.clone() });
    let mut handle = match timeout(STEP_TIME, handshake).await {
        Ok(Ok(handle)) => handle,
        Ok(Err(error @ HandshakeError::HostKey(_))) => return Err(Failure::Refused(error.to_string())),
        Ok(Err(error)) => return Err(unreachable(server, error)),
        Err(_) => return Err(unreachable(server, "it did not answer as an SSH server in time")),
    };
    let refused = |why| Failure::Refused(format!("{server} refused the sign-in: {why}"));
    match timeout(STEP_TIME, identity.sign_in(&mut handle, &server.user, seconds_now())).await {
        Ok(Verdict::Accepted) => Ok(handle),
        Ok(Verdict::Refused(why)) => Err(refused(why)),
        Ok(Verdict::Undecided) if was_dismissed.load(Ordering::Relaxed) => {
            Err(refused("it hung up at the first key; check the user's name and keys".into()))
        }
        Ok(Verdict::Undecided) => Err(Failure::HungUp(format!("the connection to {server} ended during the sign-in"))),
        Err(_) => Err(unreachable(server, "the sign-in timed out")),
    }
}

fn config(known: &KnownHost) -> Config {
    let defaults = Preferred::DEFAULT;
    // RSA with no hash means SHA-1.
    let mut keys: Vec<_> = defaults.key.iter().filter(|key| **key != Algorithm::Rsa { hash: None }).cloned().collect();
    keys.sort_by_key(|algorithm| !known.has_key_for(algorithm));
    let certificates = if known.has_authority() { keys.clone() } else { Vec::new() };
    // Servers in FIPS mode offer the NIST curves, and not Curve25519.
    let mut exchanges = defaults.kex.to_vec();
    exchanges.splice(1..1, [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384]);
    let mut config = Config::default();
    config.preferred =
        Preferred { kex: exchanges.into(), key: keys.into(), host_key_certificates: certificates.into(), ..defaults };
    config.keepalive_interval = Some(KEEPALIVE);
    config.keepalive_max = 2;
    // No keep-alive is sent while a write is blocked, so this covers that case.
    config.inactivity_timeout = Some(KEEPALIVE * 4);
    config
}
