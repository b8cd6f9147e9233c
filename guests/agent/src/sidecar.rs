//! The agent as a container of the pod.

use std::fs::{self, File};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result};
use davit_tunnel::{Ticket, device};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::process::Uid;

use crate::routing;

/// The agent's connections are told from the pod's by this user, which no image is likely to use.
const AGENT_UID: u32 = 65_077;
/// An abstract socket's name. It needs no writable folder, and goes when the agent does.
const READY: &str = "davit-agent-ready";

/// The process has no privilege left afterwards.
pub fn set_up(ticket: &Ticket) -> Result<File> {
    exit_when_terminated();
    // Containers lack the device's file, though runtimes allow its use. If this fails, opening it says why.
    let _ = fs::create_dir_all("/dev/net");
    let _ = mknodat(CWD, device::PATH, FileType::CharacterDevice, Mode::RUSR | Mode::WUSR, makedev(10, 200));
    let device = routing::set_up(ticket, Some(AGENT_UID))?;
    rustix::thread::set_thread_uid(Uid::from_raw(AGENT_UID)).context("cannot give up root; add capability SETUID")?;
    Ok(device)
}

pub fn announce_ready() -> Result<()> {
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(READY)?);
    std::mem::forget(socket.context("another agent serves this pod")?);
    Ok(())
}

pub fn require_ready() -> Result<()> {
    let connected = UnixDatagram::unbound()?.connect_addr(&SocketAddr::from_abstract_name(READY)?);
    connected.ok().context("the tunnel has not reached Davit yet; this container's log says why")
}

/// A container's first process ignores each signal that it does not handle.
#[allow(unsafe_code, reason = "the standard library has no signal handlers")]
fn exit_when_terminated() {
    extern "C" fn exit(_: libc::c_int) {
        // SAFETY: a signal handler may call this.
        unsafe { libc::_exit(0) }
    }
    // SAFETY: the handler has the type that `signal` expects.
    unsafe { libc::signal(libc::SIGTERM, exit as extern "C" fn(libc::c_int) as libc::sighandler_t) };
}
