//! The loop that drives one pod's machine. It does its I/O through [`PodHost`], so the kubelet crate and the simulation
//! run the same loop.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use crate::admission::Verdict;
use crate::lease::Authority;
use crate::machine::Machine;
use crate::pressure::Eviction;
use crate::protocol::{Action, Input, NodeFacts, ResizeVerdict};
use crate::time::{Monotonic, Now};

/// News for a pod's worker. Later news replaces earlier, so a slow worker holds no queue.
#[derive(Default)]
pub struct Inbox {
    pub node: Option<Arc<NodeFacts>>,
    pub pod: Option<Arc<Pod>>,
    pub verdict: Option<Box<Verdict>>,
    /// These are all kept, because each grant has changed the pod's reservation. A request has few verdicts.
    pub resize_verdicts: Vec<ResizeVerdict>,
    pub eviction: Option<Box<Eviction>>,
    /// The watch has said that the pod is gone.
    pub pod_deleted: bool,
    pub workload_changed: bool,
    pub sources_changed: bool,
    pub tunnel_is_up: Option<bool>,
    /// A sweep found the pod's workload in the backend.
    pub listed: bool,
    pub shutdown: Option<Shutdown>,
}

/// How a worker ends when its replica gives up the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shutdown {
    /// Once no call or write is under way.
    Drain,
    Now,
}

impl Inbox {
    fn into_inputs(self) -> impl Iterator<Item = Input> {
        let inputs = [
            self.node.map(Input::Node),
            self.pod.map(Input::Pod),
            self.verdict.map(|verdict| Input::Verdict(*verdict)),
            self.eviction.map(|eviction| Input::Evict(*eviction)),
            self.pod_deleted.then_some(Input::PodGone),
            self.workload_changed.then_some(Input::Changed),
            self.sources_changed.then_some(Input::SourcesChanged),
            self.tunnel_is_up.map(Input::Tunnel),
            self.listed.then_some(Input::Listed),
        ];
        inputs.into_iter().flatten().chain(self.resize_verdicts.into_iter().map(Input::ResizeJudged))
    }
}

/// What a worker waits for, besides news and the answers to its actions.
#[derive(Debug, Clone, Copy)]
pub struct Wake {
    pub at: Option<Monotonic>,
    /// The worker is to be woken when the replica's authority rises above this.
    pub authority: Authority,
}

/// Everything around one pod's worker.
pub trait PodHost {
    fn now(&self) -> Now;

    fn authority(&self) -> Authority;

    fn take_inbox(&mut self) -> Inbox;

    /// Shows the rest of the node what the machine knows.
    fn share(&mut self, machine: &Machine);

    /// Starts an action. Its answer comes from `wait`.
    fn begin(&mut self, machine: &Machine, action: Action);

    /// Returns when there is news, an answer, or something in `wake`. The host has the machine meanwhile, so that it
    /// can keep a resting pod in less memory.
    fn wait(&mut self, machine: Box<Machine>, wake: Wake) -> impl Future<Output = (Box<Machine>, Option<Input>)>;
}

/// Returns when the pod has gone and left nothing, or when the node is given up.
pub async fn run_pod_worker(mut machine: Box<Machine>, host: &mut impl PodHost) {
    let mut draining = false;
    // Until the watch says that the pod is gone it may still bring the pod, which would look new.
    let mut deletion_seen = false;
    loop {
        // In a block of its own, the inbox takes no room in a worker at rest.
        {
            let inbox = host.take_inbox();
            match inbox.shutdown {
                Some(Shutdown::Now) => return,
                Some(Shutdown::Drain) => draining = true,
                None => {}
            }
            deletion_seen |= inbox.pod_deleted;
            for input in inbox.into_inputs() {
                machine.handle(input, host.now());
            }
        }

        let authority = host.authority();
        let mut wake = Wake { at: None, authority };
        if authority != Authority::None {
            let actions = machine.poll(host.now(), authority);
            // This comes before any write, so that a pod's room is free when the scheduler hears that it has ended.
            host.share(&machine);
            for action in actions {
                host.begin(&machine, action);
            }
            wake.at = machine.wake_at();
        }
        if machine.is_finished() && deletion_seen || draining && !machine.is_changing_something() {
            return;
        }

        let answer;
        (machine, answer) = host.wait(machine, wake).await;
        if let Some(answer) = answer {
            machine.handle(answer, host.now());
        }
    }
}
