//! Davit's end of a tunnel with no cluster around it, for `./dev bench-tunnel`. It builds in a small part of the time
//! that all of Davit takes.
//!
//! Usage: `tunnel HOST:PORT KEY-FILE ALLOWED-RANGE PODS`. It prints each pod's ticket, and serves until it is killed.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use davit_network::PodRanges;
use davit_network::tunnel::{Roster, Tunnel, TunnelPlan, TunnelSettings};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, key_file, allowed, pods] = &arguments[..] else { bail!("give four arguments") };
    let settings = TunnelSettings {
        address: address.parse()?,
        listen: None,
        key_file: key_file.into(),
        makes_key: true,
        service_cidr: vec!["10.96.0.0/16".parse()?],
        allow: vec![allowed.parse()?],
        inbound: true,
        megabits: TunnelSettings::DEFAULT_MEGABITS,
    };
    let ranges = PodRanges::new(&["10.244.0.0/22".into()], &[])?;
    let (plan, roster) = (TunnelPlan::new("bench", [0; 4].into(), &settings, &ranges, None)?, Arc::<Roster>::default());
    let tunnel = Tunnel::start(plan, roster.clone()).await?;
    for pod in 0..pods.parse::<u32>()? {
        let seat = roster.assign(&pod.to_string(), 0, tunnel.plan().range).context("too many pods")?;
        println!("{}", tunnel.ticket(&seat));
    }
    std::future::pending().await
}
