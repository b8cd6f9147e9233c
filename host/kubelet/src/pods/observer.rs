//! Learning of changes in the backend: batched observations, and the provider's event stream.

use std::time::Duration;

use davit_model::{Error, ErrorKind, Report, Result, WorkloadId};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::Term;

const CONCURRENT_CALLS: usize = 8;
/// Lets the pods whose polls fall due together share a call.
const GATHER_FOR: Duration = Duration::from_millis(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

type Request = (WorkloadId, oneshot::Sender<Result<Option<Report>>>);

/// Each pod has at most one request waiting, which bounds the queue.
pub(super) struct Observer(mpsc::UnboundedSender<Request>);

impl Observer {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Request>) {
        let (sender, requests) = mpsc::unbounded_channel();
        (Self(sender), requests)
    }

    pub async fn observe(&self, id: WorkloadId) -> Result<Option<Report>> {
        let (sender, answer) = oneshot::channel();
        // If nobody receives, the answer's sender is dropped, which is reported below.
        let _ = self.0.send((id, sender));
        answer.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the workload was not observed")))
    }
}

pub(super) async fn run(term: &Term, mut requests: mpsc::UnboundedReceiver<Request>) {
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = calls.next() => {}
            Some(first) = requests.recv(), if calls.len() < CONCURRENT_CALLS => {
                let provider = term.provider();
                let most = usize::try_from(provider.profile.polling.batch).unwrap_or(usize::MAX);
                if most > 1 && !provider.capabilities.watch {
                    sleep(GATHER_FOR).await;
                }
                let others = std::iter::from_fn(|| requests.try_recv().ok()).take(most.saturating_sub(1));
                calls.push(answer(term, std::iter::once(first).chain(others).collect()));
            }
        }
    }
}

async fn answer(term: &Term, batch: Vec<Request>) {
    let (ids, senders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let answers = term.backend.observe(&ids).await.unwrap_or_else(|error| vec![Err(error); ids.len()]);
    for (sender, answer) in senders.into_iter().zip(answers) {
        // The pod may have been abandoned meanwhile.
        let _ = sender.send(answer);
    }
}

/// Keeps the provider's `watch` call running, if it has one.
pub(super) async fn follow_backend(term: &Term) {
    let mut providers = term.backend.info();
    let mut pause = SHORTEST_PAUSE;
    loop {
        let watches = providers.borrow_and_update().capabilities.watch;
        let started = Instant::now();
        let (sender, mut changes) = mpsc::channel::<Vec<String>>(16);
        let deliver = async {
            while let Some(uids) = changes.recv().await {
                let slots = &term.node.slots;
                let changed =
                    if uids.is_empty() { slots.all() } else { uids.iter().filter_map(|uid| slots.get(uid)).collect() };
                changed.iter().for_each(|slot| slot.post(|mail| mail.workload_changed = true));
            }
        };
        let watch = async {
            if !watches {
                std::future::pending::<()>().await;
            }
            if let (Err(error), ()) = tokio::join!(term.backend.watch(sender), deliver) {
                tracing::debug!("the provider's watch ended: {}", error.message);
                term.node.suspicion.notify_one();
            }
            pause = if started.elapsed() > LONGEST_PAUSE { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            sleep(pause).await;
        };
        tokio::select! {
            () = watch => {}
            Ok(()) = providers.changed() => {}
        }
    }
}
