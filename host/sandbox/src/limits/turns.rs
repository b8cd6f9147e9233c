//! How many calls of a kind begin at once on a backend that shares Davit's machine. With few, it gets through a burst
//! sooner, since it waits less for its own locks.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

const TURNS_PER_CORE: usize = 2;
/// A call that takes longer is taken to be waiting, and lets another begin.
const LONGEST_TURN: Duration = Duration::from_secs(2);

/// Each has its own turns. Slow removals then never hold up a signal, and containers start while Podman makes other
/// pods' networks, which it does one at a time.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Work {
    Creating,
    Starting,
    Observing,
    Signalling,
    Removing,
}

pub(crate) struct Turns([Semaphore; 5]);

impl Default for Turns {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self(std::array::from_fn(|_| Semaphore::new(TURNS_PER_CORE * cores)))
    }
}

impl Turns {
    pub async fn take(&self, work: Work) -> Turn<'_> {
        // Acquiring fails only on a closed semaphore, and these are never closed.
        Turn(self.0[work as usize].acquire().await.ok())
    }
}

/// The default is for a call that needs none.
#[derive(Default)]
pub(crate) struct Turn<'a>(Option<SemaphorePermit<'a>>);

impl Turn<'_> {
    pub async fn run<T>(self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        if let Some(_permit) = self.0
            && let Ok(answer) = tokio::time::timeout(LONGEST_TURN, &mut call).await
        {
            return answer;
        }
        call.await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::{join_all, pending};

    use super::*;

    #[tokio::test]
    async fn calls_that_hang_stop_neither_another_kind_nor_their_own() {
        let turns = Turns::default();
        let take = |work| tokio::task::unconstrained(turns.take(work)).now_or_never();
        let taken: Vec<_> = std::iter::from_fn(|| take(Work::Removing)).collect();
        assert_eq!(taken.len(), TURNS_PER_CORE * std::thread::available_parallelism().unwrap().get());
        assert!(take(Work::Signalling).is_some());
        tokio::select! {
            _ = join_all(taken.into_iter().map(|turn| turn.run(pending::<()>()))) => unreachable!(),
            turn = turns.take(Work::Removing) => assert!(turn.0.is_some()),
        }
    }
}
