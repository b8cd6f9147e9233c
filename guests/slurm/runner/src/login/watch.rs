//! Tells the provider which pods have changed. At rest it costs one squeue for each poll, and one listing of an empty
//! folder for each tick.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::Result;
use davit_slurm_protocol::login::WATCH_SILENCE_SECONDS;

use super::node::NodeFolder;
use super::queue::Queue;
use crate::files;
use crate::folder::CHANGED;

const TICK: Duration = Duration::from_millis(250);

pub fn run(node: &NodeFolder, report: impl Fn(&BTreeSet<String>) -> Result<()>) -> Result<BTreeSet<String>> {
    node.make()?;
    let changed = node.dir.join(CHANGED);
    // After a cut connection the last watch lives on, and would take the notes that are meant for this one. Each watch
    // therefore leaves a note with its start, and gives way to a later one.
    let own_note = format!("watch-{}", files::now());
    fs::write(changed.join(&own_note), "").ok();
    let (heard, hears) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|_| heard.send(())));

    let mut queue = Queue::recent(node)?;
    // The pods at the last poll. A new one may have come and gone without ever being in a reading.
    let mut known = BTreeSet::new();
    let (mut last_heard, mut last_try) = (Instant::now(), 0);
    report(&BTreeSet::new())?;
    while last_heard.elapsed().as_secs() < WATCH_SILENCE_SECONDS.into() {
        match hears.recv_timeout(TICK) {
            Ok(()) => last_heard = Instant::now(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        let mut keys: BTreeSet<_> = files::names(&changed)?.into_iter().collect();
        if keys.iter().any(|name| name.starts_with("watch-") && *name > own_note) {
            break;
        }
        keys.remove(&own_note);
        keys.iter().for_each(|key| drop(fs::remove_file(changed.join(key))));
        keys.retain(|key| !key.starts_with("watch-"));
        // While Slurm does not answer, jobs' own news still comes, and the lack of polls tells the provider.
        let is_due = files::since(queue.time.max(last_try)) >= node.poll;
        last_try = if is_due { files::now() } else { last_try };
        let fresh = is_due.then(|| queue.renew(node).ok()).flatten();
        let has_polled = fresh.is_some();
        if let Some(fresh) = fresh {
            keys.extend(
                queue.jobs.keys().chain(fresh.jobs.keys()).filter(|key| queue.of(key) != fresh.of(key)).cloned(),
            );
            let present: BTreeSet<_> = node.pod_keys()?.into_iter().collect();
            keys.extend(present.difference(&known).filter(|key| fresh.of(key).is_empty()).cloned());
            (queue, known) = (fresh, present);
        }
        if has_polled || !keys.is_empty() {
            report(&keys)?;
        }
    }
    Ok(BTreeSet::new())
}
