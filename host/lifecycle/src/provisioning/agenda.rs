//! Which of a node's volumes to work on now: one task at a time for each, a few in all, and with back-off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use davit_model::ProviderInfo;

use super::claim::Claim;
use super::volume::{Fate, Provisioned};
use crate::backoff::Retry;
use crate::time::Monotonic;

/// Each may cost money, or one of Podman's 2,048 locks.
pub const MOST_VOLUMES: usize = 256;
/// Of one namespace. Later ones wait their turn unanswered.
const MOST_CLAIMS: usize = 2 * MOST_VOLUMES;
/// Anyone who can write a claim can name any node in it, so few of a stranger's are even answered.
const MOST_CLAIMS_OF_A_STRANGER: usize = 8;
const MOST_AT_ONCE: usize = 4;
/// Repeating a refusal keeps its event from expiring.
const REFUSALS_EVERY: Duration = Duration::from_secs(300);
/// A task that has succeeded is suggested until the watches catch up.
const WATCHES_WITHIN_MS: u32 = 10_000;

/// What the node is at the moment.
pub struct NodeTerms<'a> {
    pub name: &'a str,
    /// None for every namespace.
    pub namespaces: Option<&'a [String]>,
    pub provider: &'a ProviderInfo,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Task {
    Make(Arc<Claim>),
    Refuse(Arc<Claim>, String),
    /// Applies the reclaim policy.
    Reclaim(Arc<Provisioned>),
    /// The volume should be deleted, and cannot be.
    Spare(Arc<Provisioned>, String),
}

impl Task {
    /// The volume's name in the backend.
    pub fn volume(&self) -> &str {
        match self {
            Self::Make(claim) | Self::Refuse(claim, _) => &claim.request.name,
            Self::Reclaim(volume) | Self::Spare(volume, _) => &volume.handle,
        }
    }

    /// The UID of the claim or PersistentVolume that its events are about.
    pub fn subject(&self) -> &str {
        match self {
            Self::Make(claim) | Self::Refuse(claim, _) => &claim.uid,
            Self::Reclaim(volume) | Self::Spare(volume, _) => &volume.uid,
        }
    }
}

/// How far a task got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The backend is at work, and wants to be asked again after this many milliseconds.
    Again(u32),
    Failed {
        retry_after_ms: Option<u32>,
    },
    /// It cannot succeed until something changes.
    Refused,
}

struct Entry {
    task: Task,
    is_running: bool,
    retry: Retry,
}

#[derive(Default)]
pub struct Agenda {
    /// By the volume's name.
    entries: BTreeMap<String, Entry>,
}

impl Agenda {
    /// Takes in what the watches show. Returns the tasks that are no longer wanted.
    pub fn update<'a>(
        &mut self,
        node: &NodeTerms<'_>,
        claims: impl Iterator<Item = &'a Arc<Claim>>,
        volumes: impl Iterator<Item = &'a Arc<Provisioned>>,
    ) -> Vec<Task> {
        let mut wanted = self.wanted(node, claims, volumes);
        let is_outdated = |name: &String, entry: &mut Entry| !entry.is_running && wanted.get(name) != Some(&entry.task);
        let outdated = self.entries.extract_if(.., is_outdated).map(|(_, entry)| entry.task).collect();
        while let Some((name, task)) = wanted.pop_first() {
            self.entries.entry(name).or_insert(Entry { task, is_running: false, retry: Retry::default() });
        }
        outdated
    }

    fn wanted<'a>(
        &self,
        node: &NodeTerms<'_>,
        claims: impl Iterator<Item = &'a Arc<Claim>>,
        volumes: impl Iterator<Item = &'a Arc<Provisioned>>,
    ) -> BTreeMap<String, Task> {
        let (kept, ending): (Vec<_>, Vec<_>) = volumes.partition(|volume| volume.fate == Fate::Keep);
        let mut tasks: Vec<_> = ending.iter().map(|volume| reclaim(node, volume, &kept)).collect();

        let made: BTreeSet<_> = kept.iter().chain(&ending).map(|volume| volume.handle.as_str()).collect();
        let mut seen = BTreeMap::<&str, usize>::new();
        let claims = claims.filter(|claim| !made.contains(claim.request.name.as_str())).filter(|claim| {
            let count = seen.entry(&claim.namespace).or_default();
            *count += 1;
            *count <= if serves(node, claim) { MOST_CLAIMS } else { MOST_CLAIMS_OF_A_STRANGER }
        });
        // A volume that may be half made keeps its place.
        let mut claims: Vec<_> = claims.collect();
        claims.sort_by_key(|claim| !self.is_making(&claim.request.name));
        let mut room = MOST_VOLUMES.saturating_sub(made.len());
        tasks.extend(claims.into_iter().map(|claim| match refusal(node, claim, room) {
            Some(why) => Task::Refuse(claim.clone(), why),
            None => {
                room -= 1;
                Task::Make(claim.clone())
            }
        }));
        tasks.into_iter().map(|task| (task.volume().to_owned(), task)).collect()
    }

    pub fn has(&self, volume: &str) -> bool {
        self.entries.contains_key(volume)
    }

    fn is_making(&self, volume: &str) -> bool {
        self.entries.get(volume).is_some_and(|entry| matches!(entry.task, Task::Make(_)))
    }

    /// The next task that is due, which counts as running until [`Self::finish`]. The longest overdue goes first.
    pub fn start(&mut self, now: Monotonic) -> Option<Task> {
        if self.is_full() {
            return None;
        }
        let idle = self.entries.values_mut().filter(|entry| !entry.is_running);
        let next = idle.min_by_key(|entry| entry.retry.at).filter(|entry| entry.retry.at <= Some(now))?;
        next.is_running = true;
        Some(next.task.clone())
    }

    pub fn finish(&mut self, task: &Task, progress: Progress, now: Monotonic) {
        let Some(entry) = self.entries.get_mut(task.volume()) else { return };
        entry.is_running = false;
        match progress {
            Progress::Done => entry.retry.again(now, WATCHES_WITHIN_MS),
            Progress::Again(millis) => entry.retry.again(now, millis),
            Progress::Failed { retry_after_ms } => entry.retry.fail(now, retry_after_ms),
            Progress::Refused => entry.retry.at = Some(now.plus(REFUSALS_EVERY)),
        }
    }

    /// After a swap, what failed may work.
    pub fn retry_now(&mut self) {
        for entry in self.entries.values_mut() {
            entry.retry = Retry::default();
        }
    }

    /// When a task will be due, unless one must finish first.
    pub fn next_due(&self) -> Option<Monotonic> {
        let idle = self.entries.values().filter(|entry| !entry.is_running);
        idle.filter_map(|entry| entry.retry.at).min().filter(|_| !self.is_full())
    }

    fn is_full(&self) -> bool {
        self.entries.values().filter(|entry| entry.is_running).count() >= MOST_AT_ONCE
    }
}

fn serves(node: &NodeTerms<'_>, claim: &Claim) -> bool {
    node.namespaces.is_none_or(|served| served.contains(&claim.namespace))
}

fn refusal(node: &NodeTerms<'_>, claim: &Claim, room: usize) -> Option<String> {
    let elsewhere = "delete the claim, and schedule its pod to another node";
    let (name, provider) = (node.name, &node.provider.description.name);
    if !serves(node, claim) {
        Some(format!("node {name} does not serve namespace {}; {elsewhere}", claim.namespace))
    } else if claim.refusal.is_some() {
        claim.refusal.clone()
    } else if !node.provider.capabilities.volumes {
        Some(format!("provider {provider} of node {name} makes no volumes; {elsewhere}"))
    } else if room == 0 {
        Some(format!("node {name} has {MOST_VOLUMES} volumes, which is the most; delete one, or {elsewhere}"))
    } else {
        None
    }
}

fn reclaim(node: &NodeTerms<'_>, volume: &Arc<Provisioned>, kept: &[&Arc<Provisioned>]) -> Task {
    let why = if volume.fate != Fate::Delete {
        None
    } else if let Some(other) = kept.iter().find(|other| other.handle == volume.handle) {
        Some(format!("PersistentVolume {} names the same volume; set this one's policy to Retain", other.name))
    } else if !node.provider.capabilities.volumes {
        let provider = &node.provider.description.name;
        Some(format!("provider {provider} of node {} cannot delete volumes; swap in one that can", node.name))
    } else {
        None
    };
    why.map_or_else(|| Task::Reclaim(volume.clone()), |why| Task::Spare(volume.clone(), why))
}
