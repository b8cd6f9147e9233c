//! A token bucket for what one pod sends.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

/// A short packet costs the machine about as much as a long one, so it counts as this long.
const SHORTEST_BYTES: usize = 500;
/// How much unused time a pod can save up.
const BURST: Duration = Duration::from_millis(50);

pub(super) struct Allowance {
    megabits: NonZeroU32,
    /// When all that was sent will have been paid for.
    paid_at: Instant,
}

impl Allowance {
    pub fn new(megabits: NonZeroU32, now: Instant) -> Self {
        Self { megabits, paid_at: now }
    }

    pub fn spend(&mut self, bytes: usize, now: Instant) {
        let nanoseconds = bytes.max(SHORTEST_BYTES) as u64 * 8000 / u64::from(self.megabits.get());
        self.paid_at = self.paid_at.max(now) + Duration::from_nanos(nanoseconds);
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        self.paid_at > now + BURST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packets_in_a_second(bytes: usize) -> usize {
        let start = Instant::now();
        let (mut allowance, mut sent) = (Allowance::new(NonZeroU32::new(8).unwrap(), start), 0);
        for now in (0..=1000).map(|millisecond| start + Duration::from_millis(millisecond)) {
            while !allowance.is_spent(now) {
                allowance.spend(bytes, now);
                sent += 1;
            }
        }
        sent
    }

    #[test]
    fn a_pod_gets_its_rate_and_one_burst() {
        assert_eq!(packets_in_a_second(1000), 1051);
        assert_eq!(packets_in_a_second(0), packets_in_a_second(SHORTEST_BYTES));
    }
}
