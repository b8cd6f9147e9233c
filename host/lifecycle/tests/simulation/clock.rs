//! Simulated time.

use std::time::Duration;

use davit_lifecycle::{Monotonic, Now};
use jiff::Timestamp;

/// Since the simulation began.
pub type Millis = u64;
pub const FOR_EVER: Millis = u64::MAX / 2;
const EPOCH_MS: u64 = 1_800_000_000_000;

/// The machine's wall clock, which someone may set.
#[derive(Default)]
pub struct WallClock {
    /// When it was set, and by how many milliseconds.
    pub steps: Vec<(Millis, i64)>,
}

impl WallClock {
    pub fn nanos(&self, time: Millis) -> u64 {
        let offset = self.steps.iter().filter(|(at, _)| *at <= time).map(|(_, by)| by).sum();
        (EPOCH_MS + time).saturating_add_signed(offset) * 1_000_000
    }

    pub fn now(&self, time: Millis) -> Now {
        let wall = Timestamp::from_nanosecond(self.nanos(time).into()).unwrap();
        Now { monotonic: Monotonic::from_elapsed(Duration::from_millis(time)), wall }
    }
}

pub fn millis(time: Monotonic) -> Millis {
    let elapsed = time.since(Monotonic::from_elapsed(Duration::ZERO));
    u64::try_from(elapsed.as_nanos().div_ceil(1_000_000)).unwrap_or(FOR_EVER)
}
