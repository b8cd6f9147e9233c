//! Making the device in another process's namespaces, as an ordinary user who owns them.
//!
//! A process cannot leave a user namespace, so a helper enters it and passes the device back over a socket.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use davit_tunnel::Ticket;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::thread::UnshareFlags;

use crate::routing;

pub const HELPER_COMMAND: &str = "make-device";
const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));

pub fn fetch_device(pid: &str) -> Result<File> {
    let (near, far) = UnixStream::pair()?;
    let mut helper = Command::new("/proc/self/exe");
    helper.args([HELPER_COMMAND, pid]).stdin(OwnedFd::from(far)).stdout(Stdio::null());
    let ended = helper.output().context("cannot start the helper that enters the pod's namespaces")?;
    let complaint = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{}", complaint.trim().trim_start_matches("davit-agent: "));

    let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(&near, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::DONTWAIT)?;
    let device = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(device.context("the helper passed no device")?.into())
}

/// The helper's work. Its standard input is the socket.
pub fn make_device(pid: &str, ticket: &Ticket) -> Result<()> {
    let pid: u32 = pid.parse().with_context(|| format!("`{pid}` is not a process ID"))?;
    let open =
        |kind| File::open(format!("/proc/{pid}/ns/{kind}")).with_context(|| format!("no access to process {pid}"));
    for namespace in [open("user")?, open("net")?] {
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None)
            .with_context(|| format!("cannot enter the user and network namespaces of process {pid}"))?;
    }
    let device = routing::set_up(ticket, None)?;

    let (mut space, descriptors) = ([MaybeUninit::uninit(); ONE_DESCRIPTOR], [device.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(io::stdin(), &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Makes a device in new namespaces, which end with this process.
#[allow(unsafe_code, reason = "`unshare` is unsafe for other flags than these")]
pub fn check() -> Result<()> {
    // SAFETY: the table of file descriptors stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET) }.map_err(|error| {
        anyhow!(
            "this machine forbids user or network namespaces ({error}); its administrator must raise the sysctls \
             user.max_user_namespaces and user.max_net_namespaces, or lift the security policy against them"
        )
    })?;
    routing::open_device().map(drop)
}
