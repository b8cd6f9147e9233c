//! Gathers the pods' observations into batches.

use std::time::Duration;

use davit_backend::Backend;
use davit_model::{Error, ErrorKind, Report, Result, WorkloadId};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

const CONCURRENT_CALLS: usize = 8;
/// Lets the pods whose polls fall due together share a call.
const GATHER_FOR: Duration = Duration::from_millis(20);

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

pub(super) async fn run(backend: &dyn Backend, mut requests: mpsc::UnboundedReceiver<Request>) {
    let providers = backend.info();
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = calls.next() => {}
            Some(first) = requests.recv(), if calls.len() < CONCURRENT_CALLS => {
                let provider = providers.borrow().clone();
                let most = usize::try_from(provider.profile.polling.batch).unwrap_or(usize::MAX);
                if most > 1 && !provider.capabilities.watch {
                    sleep(GATHER_FOR).await;
                }
                let others = std::iter::from_fn(|| requests.try_recv().ok()).take(most.saturating_sub(1));
                calls.push(answer(backend, std::iter::once(first).chain(others).collect()));
            }
        }
    }
}

async fn answer(backend: &dyn Backend, batch: Vec<Request>) {
    let (ids, senders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let answers = backend.observe(&ids).await.unwrap_or_else(|error| vec![Err(error); ids.len()]);
    for (sender, answer) in senders.into_iter().zip(answers) {
        // The pod may have been abandoned meanwhile.
        let _ = sender.send(answer);
    }
}
