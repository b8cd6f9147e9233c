//! Runs the real worker loop without a runtime: each call to `run` goes on until the worker has nothing more to do.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use davit_lifecycle::{Action, Authority, Call, Claimant, Inbox, Input, Machine, Now, PodHost, Wake, run_pod_worker};
use davit_model::WorkloadId;
use k8s_openapi::api::core::v1::Pod;

use crate::clock::{Millis, millis};

/// An action, with what the machine knew when it asked.
pub struct Request {
    pub pod: Arc<Pod>,
    pub id: WorkloadId,
    pub address: Option<davit_lifecycle::TunnelAddress>,
    pub action: Action,
}

/// What passes between the world and the loop.
struct Exchange {
    now: Now,
    authority: Authority,
    inbox: Inbox,
    answers: VecDeque<Input>,
    is_woken: bool,
    requests: Vec<Request>,
    wake_at: Option<Millis>,
    claimant: Claimant,
}

struct Host(Rc<RefCell<Exchange>>);

impl PodHost for Host {
    fn now(&self) -> Now {
        self.0.borrow().now
    }

    fn authority(&self) -> Authority {
        self.0.borrow().authority
    }

    fn take_inbox(&mut self) -> Inbox {
        std::mem::take(&mut self.0.borrow_mut().inbox)
    }

    fn share(&mut self, machine: &Machine) {
        self.0.borrow_mut().claimant = machine.summary().claimant;
    }

    fn begin(&mut self, machine: &Machine, action: Action) {
        // A provider is given the sizes that are in force, which may not be the spec's.
        let admitted =
            machine.admitted_pod().filter(|_| matches!(action, Action::Call(Call::Create | Call::Start { .. })));
        let pod = admitted.map_or_else(|| machine.pod().clone(), |pod| Arc::new(Pod::clone(&pod)));
        self.0.borrow_mut().requests.push(Request {
            pod,
            id: machine.workload_id(),
            address: machine.tunnel_address(),
            action,
        });
    }

    async fn wait(&mut self, machine: Box<Machine>, wake: Wake) -> (Box<Machine>, Option<Input>) {
        self.0.borrow_mut().wake_at = wake.at.map(millis);
        let woken = std::future::poll_fn(|_| {
            let mut exchange = self.0.borrow_mut();
            if std::mem::take(&mut exchange.is_woken) {
                Poll::Ready(exchange.answers.pop_front())
            } else {
                Poll::Pending
            }
        });
        (machine, woken.await)
    }
}

pub struct Worker {
    exchange: Rc<RefCell<Exchange>>,
    task: Pin<Box<dyn Future<Output = ()>>>,
    has_begun: bool,
    /// The time for which a waking is already queued.
    pub alarm: Option<Millis>,
}

pub struct Progress {
    pub requests: Vec<Request>,
    pub wake_at: Option<Millis>,
    pub has_ended: bool,
}

impl Worker {
    pub fn new(machine: Machine, now: Now) -> Self {
        let exchange = Rc::new(RefCell::new(Exchange {
            now,
            authority: Authority::None,
            inbox: Inbox::default(),
            answers: VecDeque::new(),
            is_woken: false,
            requests: Vec::new(),
            wake_at: None,
            claimant: machine.summary().claimant,
        }));
        let mut host = Host(exchange.clone());
        let task = Box::pin(async move { run_pod_worker(Box::new(machine), &mut host).await });
        Self { exchange, task, has_begun: false, alarm: None }
    }

    pub fn send(&self, write: impl FnOnce(&mut Inbox)) {
        write(&mut self.exchange.borrow_mut().inbox);
    }

    pub fn answer(&self, input: Input) {
        self.exchange.borrow_mut().answers.push_back(input);
    }

    pub fn claimant(&self) -> Claimant {
        self.exchange.borrow().claimant
    }

    pub fn run(&mut self, now: Now, authority: Authority) -> Progress {
        {
            let mut exchange = self.exchange.borrow_mut();
            (exchange.now, exchange.authority, exchange.is_woken) = (now, authority, self.has_begun);
        }
        self.has_begun = true;
        let has_ended = self.task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
        let mut exchange = self.exchange.borrow_mut();
        Progress { requests: std::mem::take(&mut exchange.requests), wake_at: exchange.wake_at, has_ended }
    }
}
