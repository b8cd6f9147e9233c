//! An ID for this process, by which its successor can prove that it has ended.
//!
//! The ID names an abstract Unix socket that the process keeps bound. The kernel frees the name when the process ends,
//! however it ends. Such names belong to one network namespace of one running kernel, so the ID says which, and from
//! anywhere else nothing can be proved.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;

pub(super) struct ProcessId {
    id: String,
    /// How the IDs of this kernel and network namespace begin, and the socket. None if either could not be had.
    proof: Option<(String, UnixDatagram)>,
}

impl ProcessId {
    pub fn new() -> Self {
        let random = format!("{:016x}", fastrand::u64(..));
        Self::provable(&random).unwrap_or(Self { id: random, proof: None })
    }

    fn provable(random: &str) -> io::Result<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let namespace = std::fs::metadata("/proc/self/ns/net")?.ino();
        let prefix = format!("{}/{namespace}/", boot.trim());
        let id = format!("{prefix}{random}");
        Ok(Self { proof: Some((prefix, bind(&id)?)), id })
    }

    pub fn as_str(&self) -> &str {
        &self.id
    }

    /// True only if the process with the ID `other` is proved to have ended.
    pub fn has_outlived(&self, other: &str) -> bool {
        self.proof.as_ref().is_some_and(|(prefix, _)| other.starts_with(prefix) && bind(other).is_ok())
    }

    pub fn has_another_kernel_than(&self, other: &str) -> bool {
        let boots = self.id.split_once('/').zip(other.split_once('/'));
        boots.is_some_and(|((mine, _), (theirs, _))| mine != theirs)
    }
}

#[cfg(not(target_os = "linux"))]
fn bind(_: &str) -> io::Result<UnixDatagram> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
fn bind(id: &str) -> io::Result<UnixDatagram> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::SocketAddr;

    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("davit/{id}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_of_this_machine_that_has_ended_is_outlived() {
        let (me, other) = (ProcessId::new(), ProcessId::new());
        let others_id = other.as_str().to_owned();
        assert!(!me.has_outlived(&others_id));
        drop(other);
        assert!(me.has_outlived(&others_id));
        assert!(!me.has_outlived("another-boot/4026531840/0123456789abcdef"));
    }
}
