//! A token bucket for what one pod sends.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use davit_tunnel::packet::MTU;

/// How much unused time a pod can save up.
const BURST: Duration = Duration::from_millis(50);

pub(super) struct Allowance {
    /// A short packet costs the machine about as much as a long one, so each counts as the longest.
    per_packet: Duration,
    /// When all that was sent will have been paid for.
    paid_at: Instant,
}

impl Allowance {
    pub fn new(megabits: NonZeroU32, now: Instant) -> Self {
        Self { per_packet: Duration::from_micros(8 * MTU as u64) / megabits.get(), paid_at: now }
    }

    pub fn spend(&mut self, now: Instant) {
        self.paid_at = self.paid_at.max(now) + self.per_packet;
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        self.paid_at > now + BURST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_gets_its_rate_and_one_burst_however_long_it_has_rested() {
        let made = Instant::now();
        let (mut allowance, mut sent) = (Allowance::new(NonZeroU32::new(12).unwrap(), made), 0);
        for now in (60_000..=61_000).map(|millisecond| made + Duration::from_millis(millisecond)) {
            while !allowance.is_spent(now) {
                allowance.spend(now);
                sent += 1;
            }
        }
        assert_eq!(sent, 1051);
    }
}
