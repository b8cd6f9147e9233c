//! The node's tunnel: `davit-agent` on the site, each pod's ticket, and the relay on the login node.

use davit_sdk::relay::{self, Raw};
use davit_sdk::*;
use davit_slurm_protocol::spec::{Network, Tunnel};

use crate::Slurm;
use crate::options::Options;
use crate::site::ENDPOINT;

static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/davit-agent"));
/// A burst of pods then looks for the agent only once.
const TRUST_INSTALLED_MS: u32 = 60_000;
/// The login shell's start-up files may print, so the relay's stream begins only after this line.
const GREETING: &str = "--- davit-agent ---";
const LONGEST_PREAMBLE: usize = 1 << 20;

/// Puts the pod behind the tunnel, if the host has given it a ticket.
pub fn join(network: &mut Network, uid: &str, options: &Options) -> Result<()> {
    let Some(ticket) = network::tunnel_ticket(uid)? else { return Ok(()) };
    require_user_namespaces(options)?;
    let proxy = options.settings.get("agent-proxy").unwrap_or_default().trim().into();
    network.tunnel = Some(Tunnel { agent: install(options)?, address: ticket.address, ticket: ticket.secret, proxy });
    Ok(())
}

/// Compute nodes may differ from the login node, so what it lacks is only a warning.
pub fn preflight(options: &Options) -> Result<Option<String>> {
    if network::tunnel_address().is_none() {
        return Ok(None);
    }
    require_user_namespaces(options)?;
    let tried = ssh::run(ENDPOINT, &[&install(options)?, "check"], b"")?;
    let warning = format!("No tunnel can work if the compute nodes are like the login node: {}", complaint(&tried));
    Ok((tried.exit_code != Some(0)).then_some(warning))
}

fn require_user_namespaces(options: &Options) -> Result<()> {
    let message = "a tunnel needs user namespaces, and setting `user-namespaces` says that the site forbids them; use \
                   network `backend`";
    options.runtime.user_namespaces.then_some(()).ok_or_else(|| Error::unsupported(message))
}

/// Returns the agent's path. Each build has its own file, since jobs that are queued or running still need theirs.
fn install(options: &Options) -> Result<String> {
    if let Some(path) = options.settings.get("agent") {
        return Ok(path.trim().into());
    }
    if AGENT.is_empty() {
        return Err(Error::unsupported("this provider was built without davit-agent; give one in setting `agent`"));
    }
    let path = format!("{}/bin/davit-agent-{}", options.work_dir, env!("AGENT_DIGEST"));
    if !cache::is_marked(&path) {
        let look = "umask 077; mkdir -p -- \"${0%/*}\"; test -x \"$0\"";
        // Nothing of a pod has been sent yet, whatever becomes of these.
        let unavailable =
            |error: Error| Error::unavailable(error.context("cannot copy davit-agent to `work-dir`").message);
        if ssh::run(ENDPOINT, &["sh", "-c", look, &path], b"").map_err(unavailable)?.exit_code != Some(0) {
            ssh::write_file(ENDPOINT, &path, 0o700, AGENT).map_err(unavailable)?;
        }
        cache::mark(&path, TRUST_INSTALLED_MS);
    }
    Ok(path)
}

fn complaint(output: &ssh::Output) -> String {
    String::from_utf8_lossy(&output.stderr).lines().next_back().unwrap_or("it gave no reason").into()
}

impl TunnelRelay for Slurm {
    fn run(carrier: Pipe) -> Result<()> {
        let options = Options::load()?;
        let address = network::tunnel_address().filter(|_| options.settings.flag("tunnel-relay"));
        let address = address.ok_or_else(|| Error::unsupported("setting `tunnel-relay` is off"))?;
        let port = address.rsplit(':').next().unwrap_or_default();
        let script = format!("echo '{GREETING}'; exec \"$0\" relay \"$1\"");
        let agent = ssh::spawn(ENDPOINT, &["sh", "-c", &script, &install(&options)?, port])?;
        if let Some(first) = after_greeting(agent.pipe())? {
            carrier.write(&first)?;
            relay::connection(&carrier, agent.pipe(), &mut Raw)?;
        }
        let ended = agent.finish()?;
        if ended.exit_code == Some(0) { Ok(()) } else { Err(Error::unavailable(complaint(&ended))) }
    }
}

/// What came in the same read as the greeting's end. None if the command ended first.
fn after_greeting(stdout: &Pipe) -> Result<Option<Vec<u8>>> {
    let (line, mut read) = (format!("{GREETING}\n"), Vec::new());
    while read.len() < LONGEST_PREAMBLE {
        let Some(more) = stdout.read()? else { break };
        read.extend(more);
        if let Some(at) = read.windows(line.len()).position(|window| window == line.as_bytes()) {
            return Ok(Some(read.split_off(at + line.len())));
        }
    }
    Ok(None)
}
