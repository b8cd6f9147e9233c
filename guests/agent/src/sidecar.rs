//! The agent as a container of the pod.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use davit_tunnel::{Ticket, device};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::process::Uid;

use crate::pump::CONNECTED;
use crate::routing;

/// The agent's connections are told from the pod's by this user, which no image is likely to use.
const AGENT_UID: u32 = 65_077;
/// An abstract socket's name. It needs no writable folder, and goes when the agent does.
const STATUS: &str = "davit-agent-status";
const READY_WITHIN: Duration = Duration::from_secs(4);

/// The process has no privilege left afterwards, provided that it has only one thread.
pub fn set_up(ticket: &Ticket) -> Result<File> {
    // Containers lack the device's file, though runtimes allow its use. If this fails, opening it says why.
    let _ = fs::create_dir_all("/dev/net");
    let _ = mknodat(CWD, device::PATH, FileType::CharacterDevice, Mode::RUSR | Mode::WUSR, makedev(10, 200));
    let device = routing::set_up(ticket, Some(AGENT_UID))?;
    rustix::thread::set_thread_uid(Uid::from_raw(AGENT_UID)).context("cannot give up root; add capability SETUID")?;
    Ok(device)
}

/// Answers `davit-agent ready` with the text that this holds.
pub fn serve_status() -> Result<Arc<Mutex<String>>> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(STATUS)?);
    let listener = listener.context("another agent serves this pod")?;
    let status = Arc::new(Mutex::new("Davit has not answered yet".to_owned()));
    let shared = status.clone();
    thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let text = shared.lock().map(|text| text.clone()).unwrap_or_default();
            // The caller may have left.
            let _ = caller.write_all(text.as_bytes());
        }
    });
    Ok(status)
}

/// It waits a little, so that an ordinary start causes no warning about a failed probe.
pub fn require_ready() -> Result<()> {
    let (address, began) = (SocketAddr::from_abstract_name(STATUS)?, Instant::now());
    loop {
        let status = UnixStream::connect_addr(&address).and_then(io::read_to_string);
        let status = status.unwrap_or_else(|_| "the agent has not started".into());
        if status == CONNECTED {
            return Ok(());
        }
        ensure!(began.elapsed() < READY_WITHIN, "the tunnel is not up: {status}");
        thread::sleep(Duration::from_millis(50));
    }
}
