//! How hard pods' requests are pressing on a cluster.

use std::time::Duration;

use tokio::time::Instant;

/// Each request keeps the cluster busy for this long, so fifty a second keep it busy throughout.
const BUSY_PER_REQUEST: Duration = Duration::from_millis(20);
const BUSY_AT_MOST: Duration = Duration::from_millis(500);
const BURST_LASTS: Duration = Duration::from_millis(250);
/// Pods that come one after another are no burst, however fast, since there would be nothing to gather.
const BURST_WIDTH: usize = 4;

pub(crate) struct Load {
    pub busy_until: Instant,
    pub burst_until: Instant,
}

impl Load {
    pub fn idle(now: Instant) -> Self {
        Self { busy_until: now, burst_until: now }
    }

    pub fn note_request(&mut self, now: Instant, under_way: usize) {
        self.busy_until = (now.max(self.busy_until) + BUSY_PER_REQUEST).min(now + BUSY_AT_MOST);
        if under_way >= BURST_WIDTH && self.busy_until > now + BURST_LASTS {
            self.burst_until = now + BURST_LASTS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_many_requests_that_overlap() {
        let is_burst = |requests: u32, apart_ms: u64, under_way| {
            let (start, apart) = (Instant::now(), Duration::from_millis(apart_ms));
            let mut load = Load::idle(start);
            (1..=requests).for_each(|number| load.note_request(start + apart * number, under_way));
            load.burst_until > start + apart * requests
        };
        assert!(is_burst(100, 3, 8));
        assert!(!is_burst(100, 3, 1), "one pod at a time");
        assert!(!is_burst(8, 0, 8), "a small Deployment");
        assert!(!is_burst(100, 50, 8), "a slow server");
    }
}
