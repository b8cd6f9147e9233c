//! Image garbage collection.

use std::time::Duration;

use davit_model::{FileSystem, Timestamp, UnusedImage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ImagePolicy {
    /// Collection starts when the disk is this full, and goes on until it is only `low_percent` full.
    pub high_percent: u8,
    pub low_percent: u8,
    pub minimum_age: Duration,
}

impl Default for ImagePolicy {
    /// The kubelet's.
    fn default() -> Self {
        Self { high_percent: 85, low_percent: 80, minimum_age: Duration::from_secs(120) }
    }
}

impl ImagePolicy {
    /// With a high threshold of 100, no image is ever removed.
    pub fn is_on(&self) -> bool {
        self.high_percent < 100
    }

    /// How many bytes to free, if the disk has reached the high threshold.
    pub fn excess(&self, disk: &FileSystem) -> Option<u64> {
        let (capacity, available) = (u128::from(disk.capacity_bytes), u128::from(disk.available_bytes));
        let used_percent = 100_u128.saturating_sub((available * 100).checked_div(capacity)?);
        let wanted = capacity * u128::from(100_u8.saturating_sub(self.low_percent)) / 100;
        let excess = wanted.saturating_sub(available).try_into().ok().filter(|excess| *excess > 0);
        excess.filter(|_| self.is_on() && used_percent >= self.high_percent.into())
    }

    /// Those that are old enough to go, the least recently used first.
    pub fn removal_order(&self, mut images: Vec<UnusedImage>, now: Timestamp) -> Vec<UnusedImage> {
        images
            .retain(|image| self.is_on() && Duration::from_nanos(now.saturating_sub(image.pulled)) >= self.minimum_age);
        images.sort_by_key(|image| (image.last_used, image.pulled));
        images
    }
}
