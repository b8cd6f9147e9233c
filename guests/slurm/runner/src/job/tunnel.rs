//! Keeps `davit-agent` running outside the pod's network namespace, which it joins to the cluster's network.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use davit_slurm_protocol::spec::Tunnel;
use parking_lot::Mutex;

use super::pod::Pod;
use crate::failure;

/// What the agent prints when it has connected. Any other line says why it has not.
const CONNECTED: &str = "connected";
const RESTART_AFTER: Duration = Duration::from_secs(1);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// How the first connection is coming along.
enum Progress {
    Trying(String),
    Connected,
    Failed(String),
}

/// Returns when the tunnel has come up, or the pod must end. From then on Davit itself shows the tunnel's state.
pub fn connect(pod: &Arc<Pod>, tunnel: Tunnel, holder: u32) -> Result<()> {
    let progress = Arc::new(Mutex::new(Progress::Trying("Davit has not answered".into())));
    let (shared, waker) = (progress.clone(), pod.clone());
    let note = move |news| {
        waker.change(|_| {
            let mut progress = shared.lock();
            if matches!(*progress, Progress::Trying(_)) {
                *progress = news;
            }
        });
    };
    thread::spawn(move || {
        loop {
            if let Err(error) = run_agent(&tunnel, holder, &note) {
                note(Progress::Failed(format!("{error:#}")));
            }
            thread::sleep(RESTART_AFTER);
        }
    });

    let (began, limit) = (Instant::now(), pod.spec().runtime.start_seconds);
    let is_settled = || !matches!(*progress.lock(), Progress::Trying(_));
    loop {
        pod.wait(Some(Instant::now() + BETWEEN_WARNINGS), |state| is_settled() || state.deadline.is_some());
        let message = match &*progress.lock() {
            Progress::Connected => return Ok(()),
            Progress::Failed(why) => return Err(failure::waiting("TunnelAgentFailed", why)),
            Progress::Trying(why) => format!("The tunnel is not up: {why}"),
        };
        if pod.read(|state| state.deadline.is_some()) {
            return Ok(());
        }
        if limit > 0 && began.elapsed().as_secs() >= limit.into() {
            return Err(failure::waiting("TunnelDown", message));
        }
        pod.warn("", "TunnelDown", &message);
    }
}

/// The agent ends with its input, and so with this process.
fn run_agent(tunnel: &Tunnel, holder: u32, note: &impl Fn(Progress)) -> Result<()> {
    let mut agent = Command::new(&tunnel.agent);
    agent.args(["attach", &holder.to_string()]).env("DAVIT_TICKET", &tunnel.ticket).env("DAVIT_PROXY", &tunnel.proxy);
    let agent = agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut agent = agent.with_context(|| format!("cannot run {}", tunnel.agent))?;
    for line in agent.stdout.take().into_iter().flat_map(|stdout| BufReader::new(stdout).lines()).map_while(Result::ok)
    {
        note(if line == CONNECTED { Progress::Connected } else { Progress::Trying(line) });
    }
    let complaint = agent.stderr.take().and_then(|stderr| io::read_to_string(stderr).ok()).unwrap_or_default();
    bail!("{} ({})", complaint.trim(), agent.wait()?)
}
