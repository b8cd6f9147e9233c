//! Connections into a pod's network, for port-forwards and probes.
//!
//! Podman has no call for this. So `programs/relay.rs` is copied into one of the pod's helper containers, which the
//! pod's own containers cannot see, and is run there for each connection.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use davit_sdk::*;

use crate::api::{self, Inspected};
use crate::archive::{self, Entry};
use crate::names::Names;
use crate::relay_framing::{self, RelayFraming};
use crate::translate::{self, layout};
use crate::{Podman, execs, programs, provider};

const FORWARD_LIMIT_MS: u32 = 30_000;
/// A pod's first connections may all copy the program at once, and it cannot be run while it is being replaced.
const TRIES: u32 = 3;

impl PortForward for Podman {
    fn run(id: WorkloadId, port: u16, user: Pipe) -> Result<()> {
        let localhost = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let connection = Connection::open(&id, &relay_framing::request(&localhost, port, FORWARD_LIMIT_MS));
        connection
            .map_err(|error| error.context(format!("failed to connect to localhost:{port} inside the pod")))?
            .join(&user)
    }
}

impl Dial for Podman {
    fn run(id: WorkloadId, ip: String, port: u16, limit_ms: u32, user: Pipe) -> Result<()> {
        let ip: IpAddr = ip.parse().map_err(|_| Error::unsupported(format!("{ip:?} is not an IP address")))?;
        let connection = Connection::open(&id, &relay_framing::request(&[ip], port, limit_ms))?;
        user.write(&[])?;
        connection.join(&user)
    }
}

struct Connection {
    relay: Pipe,
    framing: RelayFraming,
    /// What the server said that came along with the relay's answer.
    early: Vec<relay::Output>,
}

impl Connection {
    /// `invalid` means that the pod did not accept it.
    fn open(id: &WorkloadId, request: &[u8]) -> Result<Self> {
        let connection = Self::ask(id, request).map_err(|error| Error::unavailable(error.message))?;
        connection.framing.errno.filter(|errno| *errno != 0).map(relay_framing::failure).map_or(Ok(connection), Err)
    }

    /// Runs the relay, and waits for its answer.
    fn ask(id: &WorkloadId, request: &[u8]) -> Result<Self> {
        let infra = api::inspect(&Names::of(id).infra())?.filter(Inspected::is_alive);
        let infra = infra.ok_or_else(|| Error::unavailable("the pod's infra container is not running"))?;
        let container = if infra.host_config.network_mode == "none" { on_host_network(id, &infra)? } else { infra.id };
        let mut complaint = String::new();
        for _ in 0..TRIES {
            let relay = execs::start(&container, &[install(&container)?], true, false, (0, 0))?.1;
            let (mut framing, mut early) = (RelayFraming::default(), Vec::new());
            // If this fails, the output says why.
            let _ = relay.write(request);
            while framing.errno.is_none()
                && let Ok(Some(message)) = relay.read()
            {
                early = relay::Framing::output(&mut framing, message)?;
            }
            if framing.errno.is_some() {
                return Ok(Self { relay, framing, early });
            }
            complaint = framing.complaint;
        }
        Err(Error::unavailable(format!("Podman could not run the provider's relay: {}", complaint.trim())))
    }

    /// A connection that breaks just ends: reporting that would make kubectl drop all the others too.
    fn join(mut self, user: &Pipe) -> Result<()> {
        for output in self.early {
            if let relay::Output::Stdout(data) = output
                && user.write_all(&data).is_err()
            {
                return Ok(());
            }
        }
        let _ = relay::connection(user, &self.relay, &mut self.framing);
        Ok(())
    }
}

/// The infra container of a pod on the host's network has no network, so such a pod gets another helper when it needs
/// one.
fn on_host_network(id: &WorkloadId, infra: &Inspected) -> Result<String> {
    let name = Names::of(id).relay();
    match api::inspect(&name)? {
        Some(helper) if helper.is_alive() => return Ok(name),
        Some(_) => {}
        None => {
            let disk =
                layout::on_host(infra, layout::DISK).ok_or_else(|| Error::unavailable("the pod has no volume"))?;
            let made = api::post("/containers/create").json(&translate::pod::relay(id, &disk)).send()?;
            // Connections that start together all try to make it.
            if !made.is_success() && api::inspect(&name)?.is_none() {
                return Err(api::refusal(&made));
            }
        }
    }
    let started = api::container("POST", &name, "/start").send()?;
    let is_alive = started.is_success() || api::inspect(&name)?.is_some_and(|helper| helper.is_alive());
    if is_alive { Ok(name) } else { Err(api::refusal(&started)) }
}

/// Copies the relay into the container unless it is there, and returns its path.
fn install(container: &str) -> Result<String> {
    let architecture = provider::architecture()?;
    let program = programs::find()?.map(|programs| programs.relay).ok_or_else(|| {
        Error::unavailable(format!(
            "this build of the provider has no relay for {architecture}; build it with a Rust that has the Linux target \
             of Podman's machine, which must be amd64 or arm64"
        ))
    })?;
    // A pod outlives the provider that started it, and another release may have another relay.
    let mut hasher = DefaultHasher::new();
    program.hash(&mut hasher);
    let path = format!("/relay-{:x}", hasher.finish());
    if archive::stat(container, &path)?.is_none_or(|file| file.size != program.len() as u64) {
        archive::put(container, "/", &[Entry::file(&path, 0o755, program)])?;
    }
    Ok(path)
}
