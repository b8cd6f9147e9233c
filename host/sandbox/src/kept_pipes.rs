//! The store behind `host.keep-pipe` and `host.take-pipe`.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::pipe::GuestPipe;

const MOST_KEPT: usize = 1024;
const LONGEST_KEY: usize = 256;

#[derive(Default)]
pub(crate) struct KeptPipes(Vec<Kept>);

struct Kept {
    key: String,
    /// Empty once the pipe has been closed.
    pipe: Arc<Mutex<Option<GuestPipe>>>,
    _closer: AbortOnDropHandle<()>,
}

impl KeptPipes {
    /// `budget` is the process's.
    pub fn keep(&mut self, key: String, pipe: GuestPipe, lifetime: Duration, budget: &Arc<Semaphore>) {
        self.0.retain(|kept| kept.pipe.lock().is_some());
        if self.0.len() < MOST_KEPT
            && key.len() <= LONGEST_KEY
            && pipe.is_idle_connection()
            && let Ok(room) = budget.clone().try_acquire_owned()
        {
            let pipe = Arc::new(Mutex::new(Some(pipe)));
            let closer = AbortOnDropHandle::new(tokio::spawn(close_when_due(pipe.clone(), lifetime, room)));
            self.0.push(Kept { key, pipe, _closer: closer });
        }
    }

    /// The latest goes first, so that spare ones expire.
    pub fn take(&mut self, key: &str) -> Option<GuestPipe> {
        loop {
            let index = self.0.iter().rposition(|kept| kept.key == key)?;
            if let Some(pipe) = self.0.remove(index).pipe.lock().take() {
                return Some(pipe);
            }
        }
    }
}

/// A pipe that ends or speaks while nobody holds it is of no more use, and would hold memory that no call pays for.
async fn close_when_due(pipe: Arc<Mutex<Option<GuestPipe>>>, lifetime: Duration, _room: OwnedSemaphorePermit) {
    let stirs = poll_fn(|context| pipe.lock().as_mut().map_or(Poll::Ready(()), |pipe| pipe.poll_readable(context)));
    let _ = tokio::time::timeout(lifetime, stirs).await;
    pipe.lock().take();
}

#[cfg(test)]
mod tests {
    use davit_backend::{Message, Pipe};
    use tokio_util::sync::CancellationToken;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn budget(pipes: usize) -> Arc<Semaphore> {
        Arc::new(Semaphore::new(pipes))
    }

    fn connection() -> (GuestPipe, Pipe) {
        let (near, far) = Pipe::pair();
        (GuestPipe::from(near).telling_release(CancellationToken::new().drop_guard()), far)
    }

    #[tokio::test]
    async fn a_pipe_is_taken_once_and_closed_when_it_speaks_or_expires() {
        let mut kept = KeptPipes::default();
        let [_quiet, mut talker, mut forgotten] = [("quiet", HOUR), ("talker", HOUR), ("forgotten", Duration::ZERO)]
            .map(|(key, lifetime)| {
                let (near, far) = connection();
                kept.keep(key.into(), near, lifetime, &budget(9));
                far
            });
        talker.writer.send(Message::Text("unasked".into())).await.unwrap();
        assert_eq!(talker.reader.recv().await, None);
        assert_eq!(["talker", "quiet", "quiet"].map(|key| kept.take(key).is_some()), [false, true, false]);
        assert_eq!(forgotten.reader.recv().await, None);
        assert!(kept.take("forgotten").is_none());
    }

    #[tokio::test]
    async fn only_so_many_idle_connections_are_kept() {
        let mut kept = KeptPipes::default();
        let (users_terminal, _user) = Pipe::pair();
        kept.keep("key".into(), users_terminal.into(), HOUR, &budget(9));
        let (mut unsent, _slow_reader) = connection();
        unsent.write(Message::Text("waits".into())).await.unwrap();
        kept.keep("key".into(), unsent, HOUR, &budget(9));
        assert!(kept.take("key").is_none());

        for (in_process, expected) in [(2, 2), (2 * MOST_KEPT, MOST_KEPT)] {
            let (near, _far): (Vec<_>, Vec<_>) = std::iter::repeat_with(connection).take(MOST_KEPT + 1).unzip();
            let budget = budget(in_process);
            near.into_iter().for_each(|pipe| kept.keep("key".into(), pipe, HOUR, &budget));
            assert_eq!(std::iter::from_fn(|| kept.take("key")).count(), expected);
        }
    }
}
