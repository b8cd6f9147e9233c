//! Spaces out the turns of a node's long computations, however many there are.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// On a small machine even a paced computation delays other nodes' pods, so it slows down this much while they work.
const WEIGHT_AMONG_OTHERS: u32 = 5;

#[derive(Default)]
pub(crate) struct Pacer(Mutex<State>);

#[derive(Default)]
struct State {
    free_at: Option<Instant>,
    /// What the process's count of calls is if no other node has begun one since the last turn.
    expected_calls: u64,
}

impl Pacer {
    /// `all_calls` counts those that the whole process has begun.
    pub fn begin_call(&self, all_calls: &AtomicU64) {
        let mut state = self.0.lock();
        state.expected_calls += 1;
        all_calls.fetch_add(1, SeqCst);
    }

    /// How many times a turn of computing counts.
    pub fn weight(&self, all_calls: &AtomicU64) -> u32 {
        let mut state = self.0.lock();
        let calls = all_calls.load(SeqCst);
        if std::mem::replace(&mut state.expected_calls, calls) == calls { 1 } else { WEIGHT_AMONG_OTHERS }
    }

    /// When a call may go on whose last turn began at `began`.
    pub fn book(&self, began: Instant, cost: Duration, percent: u32) -> Instant {
        let mut state = self.0.lock();
        let paid_at = state.free_at.map_or(began, |at| at.max(began)) + cost * 100 / percent;
        *state.free_at.insert(paid_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_counts_for_more_only_if_another_node_has_begun_a_call_since_the_last() {
        let (busy, other, all_calls) = (Pacer::default(), Pacer::default(), AtomicU64::new(0));
        busy.begin_call(&all_calls);
        assert_eq!(busy.weight(&all_calls), 1);
        (0..1000).for_each(|_| other.begin_call(&all_calls));
        busy.begin_call(&all_calls);
        assert_eq!([busy.weight(&all_calls), busy.weight(&all_calls)], [WEIGHT_AMONG_OTHERS, 1]);
    }

    #[test]
    fn turns_that_overlap_are_paid_for_one_after_another() {
        let (pacer, began, turn) = (Pacer::default(), Instant::now(), Duration::from_millis(1));
        assert_eq!([pacer.book(began, turn, 50), pacer.book(began, turn, 50)], [began + turn * 2, began + turn * 4]);
    }
}
