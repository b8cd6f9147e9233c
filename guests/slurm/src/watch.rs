//! One SSH session, in which the runner names the pods that change.

use std::hash::{DefaultHasher, Hash, Hasher};

use davit_sdk::lines::LineSplitter;
use davit_sdk::*;
use davit_slurm_protocol::GREETING;
use davit_slurm_protocol::login::{Call, WATCH_SILENCE_SECONDS};

use crate::Slurm;
use crate::site::{self, Site};

/// How long squeue may take.
const PATIENCE_MS: u32 = 60_000;
const BETWEEN_HEARTBEATS: Timestamp = WATCH_SILENCE_SECONDS as Timestamp * time::SECOND / 4;

/// What was learned under other settings says nothing of these.
pub fn cache_key(name: &str) -> String {
    let mut hasher = DefaultHasher::new();
    host::settings().hash(&mut hasher);
    format!("{name} {}", hasher.finish())
}

/// Whether Slurm has answered the watch lately.
pub fn is_alive() -> bool {
    cache::get(&cache_key("watch")).unwrap_or(false)
}

impl Watch for Slurm {
    fn run() -> Result<()> {
        let ended = follow(&Site::load()?);
        cache::set(&cache_key("watch"), &false, PATIENCE_MS);
        ended
    }
}

fn follow(site: &Site) -> Result<()> {
    let process = site.spawn(&["login"])?;
    let pipe = process.pipe();
    pipe.write(&site.request(Call::Watch))?;
    let (mut lines, mut is_greeted, mut is_open) = (LineSplitter::default(), false, false);
    let mut heartbeat = host::now();
    loop {
        if host::now().abs_diff(heartbeat) >= BETWEEN_HEARTBEATS {
            pipe.write(b"\n")?;
            heartbeat = host::now();
        }
        if wait(&[(pipe, Interest::Read)], Some((BETWEEN_HEARTBEATS / time::MILLISECOND) as u32)).is_none() {
            continue;
        }
        let Some(data) = pipe.read()? else { return Err(Error::unavailable(site::complaint(&process.finish()?))) };
        for line in lines.push(&data) {
            if !is_greeted {
                is_greeted = line.trim_ascii() == GREETING.trim_ascii();
                continue;
            }
            let keys: Vec<String> = site::reply(&line)?;
            cache::set(&cache_key("watch"), &true, site.options.node.poll_seconds * 1000 + PATIENCE_MS);
            let uids: Vec<_> = keys.iter().filter_map(|key| Some(site::id_of(key)?.uid)).collect();
            // An empty list says that the watch has just opened.
            if !std::mem::replace(&mut is_open, true) || !uids.is_empty() {
                host::changed(&uids);
            }
        }
    }
}
