//! Admits agents. Anyone on the internet may call, so a caller gets little time, no answer and no line in the log until
//! it has shown a good token.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use davit_tunnel::{GREETING_LIMIT, Hello, Link};
use ipnet::Ipv4Net;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::keys::Keys;
use super::plan::TunnelSettings;
use super::roster::Roster;
use super::switch::{Command, SwitchHandle};

/// All of a node's agents call at once after a restart.
const BACKLOG: u32 = 4096;

pub(super) struct Gate {
    pub keys: Keys,
    pub range: Ipv4Net,
    pub roster: Arc<Roster>,
    pub switch: SwitchHandle,
}

pub(super) fn bind(settings: &TunnelSettings) -> Result<TcpListener> {
    let port = settings.listen.map_or(settings.address.port, |address| address.port());
    let bound = match settings.listen {
        Some(address) => listen(address),
        // Linux lets the first take IPv4 callers too. The second is for a machine without IPv6.
        None => listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into())),
    };
    bound.with_context(|| format!("cannot listen for agents on port {port}; free it, or change `tunnel_listen`"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(super) async fn run(listener: TcpListener, gate: Arc<Gate>, stop: CancellationToken) {
    davit_tls::accept_plain(listener, &stop, |socket, caller| {
        let gate = gate.clone();
        async move {
            // While this is held, the connection gives way if too many callers have proved nothing.
            let _caller = caller;
            // Each failure is the caller's own affair.
            let _ = timeout(GREETING_LIMIT, gate.admit(socket)).await;
        }
    })
    .await;
}

impl Gate {
    async fn admit(&self, socket: TcpStream) -> io::Result<()> {
        // A caller that says nothing then costs no TLS state.
        socket.readable().await?;
        let mut stream = Box::pin(TlsAcceptor::from(self.keys.tls.clone()).accept(socket)).await?;
        let mut hello = [0; Hello::BYTES];
        stream.read_exact(&mut hello).await?;
        let hello = Hello::from_bytes(hello);
        let seat = self.roster.at(hello.address).filter(|seat| self.range.contains(&seat.address));
        let Some(seat) = seat.filter(|seat| self.keys.accepts(&seat.uid, seat.attempt, &hello)) else {
            self.switch.counters.refused.fetch_add(1, Relaxed);
            return Err(ErrorKind::PermissionDenied.into());
        };
        let (socket, tls) = stream.into_inner();
        self.switch.send(Command::Attach(seat, Box::new(Link::new(socket.into_std()?, tls)?)));
        Ok(())
    }
}
