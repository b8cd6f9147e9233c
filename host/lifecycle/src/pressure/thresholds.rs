//! The kubelet's hard eviction thresholds.

use std::str::FromStr;

use davit_model::MachineUsage;

use crate::quantity::parse_amount;

/// In the order in which shortages are dealt with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Memory,
    Disk,
    Inodes,
}

impl Resource {
    /// As in events and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Disk => "ephemeral-storage",
            Self::Inodes => "inodes",
        }
    }

    /// How much there is, and how much of that is available.
    fn of(self, machine: &MachineUsage) -> Option<(u64, u64)> {
        match self {
            Self::Memory => machine.memory.map(|memory| (memory.capacity_bytes, memory.available_bytes)),
            Self::Disk => machine.disk.map(|disk| (disk.capacity_bytes, disk.available_bytes)),
            // A file system that makes inodes as it needs them, such as btrfs, says that it has none.
            Self::Inodes => machine.disk?.inodes.filter(|inodes| *inodes > 0).zip(machine.disk?.inodes_free),
        }
    }
}

/// A machine has one disk, so the signals for images measure the same as those for the node.
const SIGNALS: [(&str, Resource); 5] = [
    ("memory.available", Resource::Memory),
    ("nodefs.available", Resource::Disk),
    ("nodefs.inodesFree", Resource::Inodes),
    ("imagefs.available", Resource::Disk),
    ("imagefs.inodesFree", Resource::Inodes),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Level {
    Amount(u64),
    Percent(f64),
}

/// The least of a resource that must stay available.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Threshold {
    signal: &'static str,
    resource: Resource,
    level: Level,
}

/// A threshold that is met.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shortage {
    pub resource: Resource,
    pub threshold: u64,
    pub available: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadThreshold {
    #[error("`{0}` is not a threshold; write it like memory.available<100Mi or nodefs.available<10%")]
    Form(String),
    #[error("`{0}` is not a signal; use one of {known}", known = SIGNALS.map(|(name, _)| name).join(", "))]
    Signal(String),
    #[error("`{0}` is neither a quantity, such as 500Mi, nor a percentage from 0% to 100%")]
    Level(String),
}

impl FromStr for Threshold {
    type Err = BadThreshold;

    fn from_str(text: &str) -> Result<Self, BadThreshold> {
        let (signal, level) = text.split_once('<').ok_or_else(|| BadThreshold::Form(text.into()))?;
        let (signal, level) = (signal.trim(), level.trim());
        let known = SIGNALS.into_iter().find(|(name, _)| *name == signal);
        let (signal, resource) = known.ok_or_else(|| BadThreshold::Signal(signal.into()))?;
        let parsed = match level.strip_suffix('%').map(str::parse) {
            // As for a kubelet, this switches the threshold off.
            Some(Ok(100.0)) => Some(Level::Percent(0.0)),
            Some(percent) => percent.ok().filter(|percent| (0.0..100.0).contains(percent)).map(Level::Percent),
            None if level.starts_with('-') => None,
            None => parse_amount("bytes", level).ok().map(Level::Amount),
        };
        Ok(Self { signal, resource, level: parsed.ok_or_else(|| BadThreshold::Level(level.into()))? })
    }
}

impl Threshold {
    /// The kubelet's.
    pub fn defaults() -> Vec<Self> {
        let percent = Level::Percent;
        let levels = [Level::Amount(100 << 20), percent(10.0), percent(5.0), percent(15.0), percent(5.0)];
        SIGNALS.into_iter().zip(levels).map(|((signal, resource), level)| Self { signal, resource, level }).collect()
    }

    fn amount(&self, capacity: u64) -> u64 {
        match self.level {
            Level::Amount(amount) => amount,
            Level::Percent(percent) => (capacity as f64 * percent / 100.0) as u64,
        }
    }

    /// The part of a Node's capacity that is not allocatable, because it must stay available.
    pub fn reserved(thresholds: &[Self], resource: &str, capacity: u64) -> u64 {
        let applies = |it: &&Self| it.resource.name() == resource && !it.signal.starts_with("imagefs.");
        thresholds.iter().filter(applies).map(|threshold| threshold.amount(capacity)).max().unwrap_or(0)
    }

    /// The most urgent first.
    pub fn shortages(thresholds: &[Self], machine: &MachineUsage) -> Vec<Shortage> {
        let shortage = |it: &Self| {
            let (capacity, available) = it.resource.of(machine)?;
            let threshold = it.amount(capacity);
            (available < threshold).then_some(Shortage { resource: it.resource, threshold, available })
        };
        let mut shortages: Vec<_> = thresholds.iter().filter_map(shortage).collect();
        shortages.sort_by_key(|shortage| shortage.resource);
        shortages
    }
}
