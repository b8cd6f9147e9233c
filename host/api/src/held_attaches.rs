//! Keeps a container's input open from one attach to the next.
//!
//! A kubelet closes it only with `stdinOnce`, but a backend such as Podman does so whenever an attach ends. So the first
//! attach to such a container is held until the container ends, and each user joins that one.

use std::sync::{Arc, Weak};

use davit_backend::{Backend, Message, Pipe, PipeReader, PipeWriter, Terminal};
use davit_model::WorkloadId;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Each takes one of the provider's streams, and most of those must stay free for logs.
const MOST_HELD: usize = 64;

type Ending = Result<(), String>;

/// The instance of a container to attach to.
#[derive(Clone, PartialEq)]
pub(crate) struct Target {
    pub(crate) id: WorkloadId,
    pub(crate) container: String,
    pub(crate) instance: u32,
}

impl Target {
    pub(crate) async fn attach(&self, backend: &dyn Backend, terminal: Terminal) -> Ending {
        backend.attach(&self.id, &self.container, self.instance, terminal).await.map_err(|error| error.message)
    }
}

/// Whether the container's input must outlast an attach. A terminal's does so by itself.
pub(crate) fn outlasts_attach(pod: &Pod, container: &str) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let lasting = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let lasting = lasting.map(|it| (&it.name, [it.stdin, it.stdin_once, it.tty]));
    let ephemeral = spec.ephemeral_containers.iter().flatten().map(|it| (&it.name, [it.stdin, it.stdin_once, it.tty]));
    let flags = lasting.chain(ephemeral).find(|(name, _)| *name == container);
    flags.is_some_and(|(_, flags)| flags.map(Option::unwrap_or_default) == [true, false, false])
}

/// One node's held attaches.
#[derive(Clone, Default)]
pub(crate) struct HeldAttaches(Arc<Mutex<Vec<Arc<Held>>>>);

struct Held {
    target: Target,
    stdin: PipeWriter,
    users: Mutex<Vec<Weak<Outputs>>>,
    ending: watch::Sender<Option<Ending>>,
}

struct Outputs {
    stdout: Option<PipeWriter>,
    stderr: Option<PipeWriter>,
}

impl HeldAttaches {
    /// Returns when the user's input or the container ends. Past [`MOST_HELD`] it is an ordinary attach.
    pub(crate) async fn attach(
        &self,
        backend: Arc<dyn Backend>,
        cancel: CancellationToken,
        target: Target,
        user: Terminal,
    ) -> Ending {
        let outputs = Arc::new(Outputs { stdout: user.stdout.clone(), stderr: user.stderr.clone() });
        let Some(held) = self.join(&backend, cancel, &target, &outputs) else {
            return target.attach(&*backend, user).await;
        };
        let mut ending = held.ending.subscribe();
        tokio::select! {
            () = copy_input(user.stdin, &held.stdin) => Ok(()),
            ending = ending.wait_for(Option::is_some) => ending.ok().and_then(|it| it.clone()).unwrap_or(Ok(())),
        }
    }

    fn join(
        &self,
        backend: &Arc<dyn Backend>,
        cancel: CancellationToken,
        target: &Target,
        outputs: &Arc<Outputs>,
    ) -> Option<Arc<Held>> {
        let mut all = self.0.lock();
        if let Some(held) = all.iter().find(|held| held.target == *target) {
            let mut users = held.users.lock();
            users.retain(|user| user.strong_count() > 0);
            users.push(Arc::downgrade(outputs));
            return Some(held.clone());
        }
        if all.len() >= MOST_HELD {
            return None;
        }
        let (stdin, input) = Pipe::one_way();
        let users = Mutex::new(vec![Arc::downgrade(outputs)]);
        let held = Arc::new(Held { target: target.clone(), stdin, users, ending: watch::Sender::new(None) });
        all.push(held.clone());
        let holding = self.clone().hold(backend.clone(), held.clone(), input);
        tokio::spawn(cancel.run_until_cancelled_owned(holding).in_current_span());
        Some(held)
    }

    async fn hold(self, backend: Arc<dyn Backend>, held: Arc<Held>, input: PipeReader) {
        let ((stdout, from_stdout), (stderr, from_stderr)) = (Pipe::one_way(), Pipe::one_way());
        let terminal =
            Terminal { stdin: Some(input), stdout: Some(stdout), stderr: Some(stderr), ..Terminal::default() };
        let (ending, (), ()) = tokio::join!(
            held.target.attach(&*backend, terminal),
            held.share(from_stdout, |user| user.stdout.clone()),
            held.share(from_stderr, |user| user.stderr.clone()),
        );
        self.0.lock().retain(|other| !Arc::ptr_eq(other, &held));
        held.ending.send_replace(Some(ending));
    }
}

impl Held {
    /// Output that nobody is attached for is dropped. The container's log still has it.
    async fn share(&self, mut output: PipeReader, pipe_of: fn(&Outputs) -> Option<PipeWriter>) {
        while let Some(message) = output.recv().await {
            let pipes: Vec<_> = self.users.lock().iter().filter_map(|user| pipe_of(&*user.upgrade()?)).collect();
            for pipe in pipes {
                // That user has left.
                let _ = pipe.send(message.clone()).await;
            }
        }
    }
}

/// Returns only at the end of the user's input, so that the last output still arrives if the container stops reading.
async fn copy_input(from: Option<PipeReader>, to: &PipeWriter) {
    if let Some(mut from) = from {
        loop {
            let Some(Ok(data)) = from.recv().await.map(Message::into_bytes) else { return };
            if to.send(Message::Data(data)).await.is_err() {
                break;
            }
        }
    }
    std::future::pending().await
}
