//! Gives this network namespace the tunnel's device, and sends the cluster's ranges through it.
//!
//! The namespace may have a network of its own with the very same ranges. Routing rules keep the two apart: what is
//! sent from the pod's outer address, or by the agent, stays outside, so the remote kubelet's probes go on working.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow};
use davit_tunnel::{Ticket, device};
use ipnet::Ipv4Net;
use nix::ifaddrs::getifaddrs;

use crate::netlink::{Action, Netlink, Selector};

const DEVICE: &str = "davit0";
const TABLE: u8 = 77;
const LOOPBACK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8);

// The rules' priorities, in the order in which the kernel tries them.
const STAY_OUTSIDE: u32 = 100;
const ENTER_TUNNEL: u32 = 200;
const USUAL_RULES: u32 = 300;

pub fn open_device() -> Result<File> {
    device::open(DEVICE).map_err(|error| {
        let advice = match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENODEV) => "the machine's administrator must load the module `tun`",
            Some(libc::EACCES) => "the machine's administrator must give it its usual mode, 0666",
            _ => "that needs the capability NET_ADMIN, and a runtime that allows the device",
        };
        anyhow!("cannot make a network device with {}: {error}; {advice}", device::PATH)
    })
}

/// `agent` is the user whose connections must stay outside, if the agent runs in this namespace.
pub fn set_up(ticket: &Ticket, agent: Option<u32>) -> Result<File> {
    let device = open_device()?;
    add_routes(ticket, agent).context("cannot route the cluster's ranges into the tunnel")?;
    Ok(device)
}

fn add_routes(ticket: &Ticket, agent: Option<u32>) -> io::Result<()> {
    let (netlink, address) = (Netlink::open()?, ticket.hello.address);
    let index = netlink.index_of(DEVICE)?;
    netlink.bring_up(index)?;
    netlink.add_address(index, address)?;
    netlink.add_default_route(TABLE, index, address)?;

    // The local table usually comes first, and would hide the cluster's pod that has this pod's outer address.
    let local = Action::LookUp(libc::RT_TABLE_LOCAL);
    netlink.add_rule(USUAL_RULES, Selector::Any, local)?;
    let mut outside = vec![Selector::To(LOOPBACK), Selector::To(address.into())];
    outside.extend(agent.map(Selector::User));
    let mut inside: Vec<_> = ticket.routes.iter().copied().map(Selector::To).collect();
    match outer_network()? {
        // By chance the two addresses are the same, so only the destination can tell a reply to the kubelet.
        Some((outer, gateway)) if outer == address => outside.push(Selector::To(gateway.into())),
        outer => {
            outside.extend(outer.map(|(outer, _)| Selector::From(outer)));
            inside.push(Selector::From(address));
        }
    }
    for selector in outside {
        netlink.add_rule(STAY_OUTSIDE, selector, Action::GoTo(USUAL_RULES))?;
    }
    for selector in inside {
        netlink.add_rule(ENTER_TUNNEL, selector, Action::LookUp(TABLE))?;
    }
    netlink.delete_rule(0, Selector::Any, local)
}

/// The address that the namespace had of its own, and its gateway. None if it has no default route.
fn outer_network() -> io::Result<Option<(Ipv4Addr, Ipv4Addr)>> {
    let routes = fs::read_to_string("/proc/net/route")?;
    let Some((device, gateway)) = routes.lines().find_map(default_route) else { return Ok(None) };
    let addresses = getifaddrs()?.filter(|entry| entry.interface_name == device);
    let mut addresses = addresses.filter_map(|entry| Some(entry.address?.as_sockaddr_in()?.ip()));
    Ok(addresses.next().map(|outer| (outer, gateway)))
}

/// Its device and gateway, if this line of `/proc/net/route` is a default route.
fn default_route(line: &str) -> Option<(&str, Ipv4Addr)> {
    let [device, "00000000", gateway, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    Some((device, u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes().into()))
}
