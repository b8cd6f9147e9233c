//! Opening a port, with errors that say what to change.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Result, anyhow};

/// `accept` fails at once, again and again, while the process is out of files.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The listener is ready for `tokio::net::TcpListener::from_std`. `option` names what sets the port.
pub fn bind(address: SocketAddr, option: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!(
                "port {} is in use on {}; stop what listens there, or change {option}",
                address.port(),
                address.ip()
            )
        }
        ErrorKind::AddrNotAvailable => anyhow!("cannot listen on {address}: give one of this machine's addresses"),
        _ => anyhow!("cannot listen on {address}: {error}; change {option}"),
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The node's IP itself, unless it belongs to something that forwards to this machine.
pub fn address_for(node_ip: IpAddr) -> IpAddr {
    match std::net::UdpSocket::bind((node_ip, 0)) {
        Ok(_) => node_ip,
        Err(_) if node_ip.is_ipv4() => Ipv4Addr::UNSPECIFIED.into(),
        Err(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}
