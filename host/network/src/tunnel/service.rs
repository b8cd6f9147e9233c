//! One node's tunnel, while this replica owns the node.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, io, thread};

use anyhow::{Context, Result, bail, ensure};
use davit_tunnel::relay::{self, End};
use davit_tunnel::{Ticket, device};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::firewall::Firewall;
use super::keys::Keys;
use super::listener::{self, Gate};
use super::plan::{TunnelPlan, ipv4};
use super::roster::{Roster, Seat};
use super::switch::{Command, SwitchHandle, wake_promptly};
use crate::command::IP;
use crate::links;

/// The device stays on a machine that has lost the node, where the cluster's route to the new owner must win.
const ROUTE_METRIC: &str = "2000";
const DEVICE_QUEUE_PACKETS: &str = "4096";
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

/// Dropping it closes the port and the connections. The device and the rules stay, so that while Davit is down the
/// pods' packets are only lost, and their connections are not reset.
pub struct Tunnel {
    plan: TunnelPlan,
    gate: Arc<Gate>,
    firewall: Mutex<Firewall>,
    listening: SocketAddr,
    stop: CancellationToken,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TunnelCounts {
    /// Pods whose agents are connected.
    pub connected: u64,
    /// Callers whose token was wrong or had expired.
    pub refused: u64,
    /// Packets that were dropped because they were not plain IPv4 from their pod's own address.
    pub forged: u64,
}

impl Tunnel {
    pub async fn start(plan: TunnelPlan, roster: Arc<Roster>) -> Result<Self> {
        let (name, links) = (plan.device(), links::all().await?);
        for link in links.iter().filter(|link| link.name != name) {
            if let Some(address) = link.address_in(&[plan.range.into()]) {
                bail!("interface {} has the address {address}, which is in the Node's podCIDR; remove it", link.name);
            }
        }
        let local_network: Vec<IpNet> = links.iter().filter_map(|link| link.subnet_of(plan.node_ip)).collect();
        let keys = Keys::load(&plan.settings, &plan.node)?;
        let listener = listener::bind(&plan.settings)?;
        let device = device::open(&name).with_context(|| {
            format!("cannot make the tunnel's device; run Davit as root or with NET_ADMIN, and with {}", device::PATH)
        })?;
        let firewall = Mutex::new(Firewall::write(&plan, ipv4(&local_network).pop()).await?);
        configure_device(&plan).await?;

        let switch = SwitchHandle::start(device, plan.settings.megabits)?;
        let gate = Arc::new(Gate { keys, range: plan.range, roster, switch });
        let (listening, stop) = (listener.local_addr()?, CancellationToken::new());
        tokio::spawn(listener::run(listener, gate.clone(), stop.clone()).in_current_span());
        Ok(Self { plan, gate, firewall, listening, stop })
    }

    pub fn plan(&self) -> &TunnelPlan {
        &self.plan
    }

    /// Puts back whatever has been undone. After an error the tunnel is to be closed.
    pub async fn repair(&self) -> Result<()> {
        ensure!(!self.gate.switch.has_ended(), "the tunnel's device was removed");
        self.firewall.lock().await.restore().await?;
        configure_device(&self.plan).await
    }

    /// Returns when another tunnel can take the device.
    pub async fn close(&self) {
        self.stop();
        while !self.gate.switch.has_ended() {
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Like dropping it, for one that others may still hold.
    pub fn stop(&self) {
        self.stop.cancel();
        self.gate.switch.send(Command::Stop);
    }

    /// What the seat's agent is to be given. It holds the pod's token.
    pub fn ticket(&self, seat: &Seat) -> String {
        let keys = &self.gate.keys;
        let (server, hello) =
            (self.plan.settings.address.to_string(), keys.hello(&seat.uid, seat.attempt, seat.address));
        Ticket { server, server_key: keys.public, hello, routes: self.plan.routes() }.encode()
    }

    /// Whether the seat's agent answers right now. A cut connection looks open until it has been silent for a while.
    pub async fn reaches(&self, seat: &Seat) -> bool {
        let answered = pin!(seat.answered.notified());
        self.gate.switch.send(Command::SendHeartbeat(seat.address));
        timeout(ANSWER_WITHIN, answered).await.is_ok()
    }

    /// Starts Davit's end of a relay. It lasts until the carrier that this returns is closed, or it fails.
    pub fn serve_relay(&self) -> io::Result<(UnixStream, impl Future<Output = io::Result<()>> + use<>)> {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        near.set_nonblocking(true)?;
        let (end, (sender, ended)) = (End::Dialling(self.local_address()), oneshot::channel());
        thread::Builder::new().name("tunnel-relay".into()).spawn(move || {
            wake_promptly();
            sender.send(relay::run(far, end))
        })?;
        Ok((UnixStream::from_std(near)?, async { ended.await.map_err(io::Error::other)? }))
    }

    /// Where this process can dial its own listener.
    fn local_address(&self) -> SocketAddr {
        let ip = match self.listening.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() && self.plan.settings.listen.is_none() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        SocketAddr::new(ip, self.listening.port())
    }

    pub fn counts(&self) -> TunnelCounts {
        let counters = &self.gate.switch.counters;
        TunnelCounts {
            connected: counters.connected.load(Relaxed),
            refused: counters.refused.load(Relaxed),
            forged: counters.forged.load(Relaxed),
        }
    }
}

async fn configure_device(plan: &TunnelPlan) -> Result<()> {
    let (name, address) = (plan.device(), format!("{}/{}", plan.gateway(), plan.range.prefix_len()));
    IP.run(&["link", "set", "dev", &name, "txqueuelen", DEVICE_QUEUE_PACKETS, "up"]).await?;
    IP.run(&["address", "replace", &address, "dev", &name, "metric", ROUTE_METRIC]).await.map(drop)
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Tunnel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tunnel").field("plan", &self.plan).finish_non_exhaustive()
    }
}
