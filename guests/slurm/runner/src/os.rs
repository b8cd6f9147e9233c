//! The few calls that the standard library lacks. All the runner's unsafe code is here.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use rustix::process::{getgid, getuid, ioctl_tiocsctty, setsid};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use rustix::thread::UnshareFlags;

/// Moves this process, which must have one thread, into a new user namespace and these others. The account is `uid`
/// and `gid` there.
pub fn unshare_as(uid: u32, gid: u32, others: UnshareFlags) -> io::Result<()> {
    let (outer_uid, outer_gid) = (getuid().as_raw(), getgid().as_raw());
    // SAFETY: the table of file descriptors stays as it is.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | others.difference(UnshareFlags::FILES))? };
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {outer_uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {outer_gid} 1"))
}

/// Takes over a descriptor that this process was started with. Call it once for each.
pub fn inherited(number: RawFd) -> Option<OwnedFd> {
    // SAFETY: `fcntl` only asks whether the descriptor is open, and nothing else in this process owns it.
    let fd = unsafe { (libc::fcntl(number, libc::F_GETFD) >= 0).then(|| OwnedFd::from_raw_fd(number)) }?;
    fcntl_setfd(&fd, FdFlags::CLOEXEC).ok().map(|()| fd)
}

pub fn send_fds(socket: &UnixStream, fds: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Gives none once the other side has gone.
pub fn receive_fds(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, net::RecvFlags::CMSG_CLOEXEC)
    })?;
    let rights = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(fds) => Some(fds),
        _ => None,
    });
    Ok(rights.flatten().collect())
}

/// Gives a command a new terminal for all three of its streams, and returns the other end.
pub fn give_terminal(command: &mut Command) -> io::Result<File> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    Ok(ours.into())
}

/// Starts the command in a session of its own. With `tty`, its input controls that session.
pub fn new_session(command: &mut Command, tty: bool) {
    let begin = move || {
        setsid()?;
        if tty {
            // SAFETY: the standard input is open, since `Command` has just set it.
            ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(begin) };
}

pub fn resize(terminal: &File, width: u16, height: u16) {
    let _ = tcsetwinsize(terminal, Winsize { ws_row: height, ws_col: width, ws_xpixel: 0, ws_ypixel: 0 });
}

/// Brings up the loopback interface of a new network namespace, with one more address.
pub fn raise_loopback(address: Ipv4Addr) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let set = |name: &str, call, ifr_ifru| {
        let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as libc::c_char);
        // SAFETY: each of these calls reads one `ifreq`.
        let failed = unsafe { libc::ioctl(socket.as_raw_fd(), call as _, &raw const request) } < 0;
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    let holding = |address: Ipv4Addr| {
        // A `sockaddr_in` has the port in its first two bytes, and then the address.
        let mut ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data: [0; 14] };
        ifru_addr.sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
        libc::__c_anonymous_ifr_ifru { ifru_addr }
    };
    set("lo", libc::SIOCSIFFLAGS, libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ })?;
    set("lo:pod", libc::SIOCSIFADDR, holding(address))?;
    set("lo:pod", libc::SIOCSIFNETMASK, holding(Ipv4Addr::BROADCAST))
}
