//! Sharing out a connection's sessions, of which a server allows only so many at once.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A refusal may come from a session that was still ending, so a lowered limit is tried again after a while.
const LOWERED_FOR: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Span {
    Short,
    Long,
    /// Long, but for the whole node. It counts among the long ones, and may go past their share.
    Standing,
}

pub(crate) struct Slots {
    configured: usize,
    state: Mutex<State>,
    freed: Notify,
    /// One for each span. Tokio's mutex is fair, so callers are served in order.
    queues: [tokio::sync::Mutex<()>; 3],
}

#[derive(Default)]
struct State {
    taken: usize,
    /// The long sessions among them, oldest first.
    long: Vec<Arc<CancellationToken>>,
    /// What the server seems to allow, and until when that is believed.
    lowered: Option<(usize, Instant)>,
}

/// The right to one session, until it is dropped.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    /// Cancelled if the session must end to make room.
    pub evicted: Arc<CancellationToken>,
}

impl Slots {
    pub fn new(configured: usize) -> Arc<Self> {
        Arc::new(Self { configured, state: Mutex::default(), freed: Notify::new(), queues: Default::default() })
    }

    pub fn limit(&self) -> usize {
        self.limit_in(&self.state.lock())
    }

    fn limit_in(&self, state: &State) -> usize {
        state.lowered.filter(|(_, until)| Instant::now() < *until).map_or(self.configured, |(limit, _)| limit)
    }

    pub async fn take(self: &Arc<Self>, span: Span) -> Slot {
        let _first_in_line = self.queues[span as usize].lock().await;
        loop {
            let freed = self.freed.notified();
            if let Some(slot) = self.try_take(span) {
                return slot;
            }
            freed.await;
        }
    }

    fn try_take(self: &Arc<Self>, span: Span) -> Option<Slot> {
        let mut state = self.state.lock();
        let limit = self.limit_in(&state);
        let is_within_share = match span {
            Span::Short => true,
            Span::Long => state.long.len() < long_share(limit),
            Span::Standing => state.long.len() + 1 < limit,
        };
        if state.taken >= limit || !is_within_share {
            return None;
        }
        let evicted = Arc::<CancellationToken>::default();
        state.taken += 1;
        state.long.extend((span != Span::Short).then(|| evicted.clone()));
        Some(Slot { slots: self.clone(), evicted })
    }
}

/// How many of the sessions may be long. Three in ten, and at least one, are kept for short commands.
pub(crate) fn long_share(limit: usize) -> usize {
    limit.saturating_sub((limit * 3 / 10).max(1))
}

impl Slot {
    /// The server refused this session, so it allows no more than the others. Returns how many those are.
    pub fn refused(self) -> usize {
        let mut state = self.slots.state.lock();
        let others = state.taken - 1;
        state.lowered = Some((others.max(1), Instant::now() + LOWERED_FOR));
        state.long.retain(|token| !Arc::ptr_eq(token, &self.evicted));
        // Long sessions took all that there is before the limit was known, and would starve the short ones.
        if let Some(newest) = state.long.last().filter(|_| state.long.len() == others) {
            newest.cancel();
        }
        others
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.slots.state.lock();
        state.taken -= 1;
        state.long.retain(|token| !Arc::ptr_eq(token, &self.evicted));
        self.slots.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(slots: &Arc<Slots>, span: Span) -> Vec<Slot> {
        std::iter::from_fn(|| slots.try_take(span)).collect()
    }

    #[test]
    fn long_sessions_leave_room_for_short_ones() {
        for (limit, long, short) in [(10, 7, 3), (3, 2, 1), (2, 1, 1), (1, 0, 1)] {
            let slots = Slots::new(limit);
            let held = take_all(&slots, Span::Long);
            assert_eq!((held.len(), take_all(&slots, Span::Short).len()), (long, short));
        }
    }

    #[test]
    fn users_sessions_cannot_keep_a_watch_out() {
        let slots = Slots::new(10);
        let held = [Span::Long, Span::Standing, Span::Short].map(|span| take_all(&slots, span));
        assert_eq!(held.map(|taken| taken.len()), [7, 2, 1]);
    }

    #[tokio::test]
    async fn a_refusal_lowers_the_limit_for_a_while_and_ends_the_newest_long_session_if_it_must() {
        let slots = Slots::new(10);
        let held = [slots.take(Span::Long).await, slots.take(Span::Long).await];
        assert_eq!(slots.take(Span::Short).await.refused(), 2);
        assert_eq!(held.each_ref().map(|slot| slot.evicted.is_cancelled()), [false, true]);
        drop(held);
        assert_eq!(take_all(&slots, Span::Short).len(), 2);
        slots.state.lock().lowered.as_mut().unwrap().1 = Instant::now();
        assert_eq!(take_all(&slots, Span::Short).len(), 10);
    }
}
