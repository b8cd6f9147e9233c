//! TUN devices.

use std::fs::File;
use std::io;

pub const PATH: &str = "/dev/net/tun";

/// Opens the device with this name, and makes it if need be. Each read or write is one packet, and never blocks.
///
/// The device outlives the process, so its addresses and routes, and the connections that use them, survive a restart.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "there is no other way to make a TUN device")]
pub fn open(name: &str) -> io::Result<File> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    let file = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(PATH)?;
    // SAFETY: zeroes are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: the first takes an `ifreq`, which outlives the call, and the second takes a number.
    let failed = unsafe {
        libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) < 0
            || libc::ioctl(file.as_raw_fd(), libc::TUNSETPERSIST, 1 as libc::c_ulong) < 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(file) }
}

#[cfg(not(target_os = "linux"))]
pub fn open(_: &str) -> io::Result<File> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "a tunnel needs Linux"))
}
