//! Drives one pod's machine: feeds it news, and carries out what it asks for.

use std::sync::Arc;

use davit_lifecycle::{Action, Arrival, Event, Input, Machine, PodExt};
use davit_model::PodNetwork;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::calls::{Caller, Memory};
use super::pacing::Poller;
use super::packed::PackedPod;
use super::slot::{Kept, Slot};
use super::{Term, writer};
use crate::checks::Target;

struct Worker {
    term: Arc<Term>,
    slot: Arc<Slot>,
    machine: Box<Machine>,
    memory: Arc<Memory>,
    poller: Poller,
    /// The pod as it last rested, which serves again after a probe or a poll.
    packed: Option<PackedPod>,
    under_way: FuturesUnordered<BoxFuture<'static, Input>>,
    /// How many of those are calls or writes, which are worth finishing before a hand-over.
    changes_under_way: usize,
    draining: bool,
    /// Whether the watch has said that the pod is gone. Until then it may still bring the pod, which would look new.
    deletion_seen: bool,
}

pub(super) async fn run(term: Arc<Term>, slot: Arc<Slot>, machine: Box<Machine>, arrival: Arrival) {
    let mut worker = Worker {
        memory: Arc::new(Memory::new(&slot, arrival)),
        poller: Poller::default(),
        packed: None,
        under_way: FuturesUnordered::new(),
        changes_under_way: 0,
        draining: false,
        deletion_seen: false,
        term,
        slot,
        machine,
    };
    while worker.read_mail() {
        if !worker.term.node.holds_lease() && !Box::pin(worker.wait_for_lease()).await {
            break;
        }
        worker.act();
        if worker.machine.is_finished() && worker.deletion_seen || worker.draining && worker.changes_under_way == 0 {
            break;
        }
        worker.wait().await;
    }
}

impl Worker {
    /// False if the pod is to be abandoned.
    fn read_mail(&mut self) -> bool {
        let (mail, now) = (self.slot.collect(), Timestamp::now());
        let news = [
            mail.node_changed.then(|| Input::Node(self.term.facts.lock().clone())),
            mail.pod.map(Input::Pod),
            mail.verdict.map(|verdict| Input::Verdict(*verdict)),
            mail.gone.then_some(Input::PodGone),
            mail.workload_changed.then_some(Input::Changed),
            mail.sources_changed.then_some(Input::SourcesChanged),
            mail.listed.then_some(Input::Listed),
        ];
        news.into_iter().flatten().for_each(|input| self.machine.handle(input, now));
        self.draining |= mail.drain;
        self.deletion_seen |= mail.gone;
        !mail.abandon
    }

    /// An owner past its Lease changes nothing. False if the Lease was lost for good.
    async fn wait_for_lease(&mut self) -> bool {
        while !self.slot.is_abandoned() {
            tokio::select! {
                () = self.term.node.until_holds_lease() => return self.read_mail(),
                () = self.slot.arrived.notified() => {}
            }
        }
        false
    }

    fn act(&mut self) {
        let actions = self.machine.poll(Timestamp::now());
        self.share_state();
        for action in actions {
            let is_change = matches!(action, Action::Call(_) | Action::Publish { .. } | Action::Remove);
            self.changes_under_way += usize::from(is_change);
            self.under_way.extend(self.begin(action));
        }
        self.poller.set_pace(&self.term, self.machine.pace());
    }

    /// Comes before any write, so that a pod's room is free by the time the scheduler hears that it has ended.
    fn share_state(&self) {
        let mut state = self.slot.state.lock();
        state.pod = Kept::Open(self.machine.pod().clone());
        (state.standing, state.held) = (self.machine.standing(), self.machine.is_held());
        match state.share.take() {
            Some(share) if self.machine.is_active() => state.share = Some(share),
            Some(share) => {
                self.term.usage.lock().release(share);
                self.memory.release();
            }
            None if self.machine.is_active() && !state.gone => {
                state.share = Some(self.term.usage.lock().claim(self.machine.pod()))
            }
            None => {}
        }
    }

    fn begin(&self, action: Action) -> Option<BoxFuture<'static, Input>> {
        let (term, pod) = (self.term.clone(), self.machine.pod().clone());
        Some(match action {
            Action::Event(event) => {
                self.record(event);
                return None;
            }
            Action::Call(call) => self.caller().call(call).map(Input::Replied).boxed(),
            Action::FindImage { container, image } => self.caller().image(container, image, false).boxed(),
            Action::PullImage { container, image } => self.caller().image(container, image, true).boxed(),
            Action::Probe { container, instance, kind } => {
                let target = self.target(&container, instance);
                async move { Input::Probed { result: target.probe(kind).await, container, instance, kind } }.boxed()
            }
            Action::Hook { container, instance, kind } => {
                let target = self.target(&container, instance);
                async move { Input::Hooked { result: target.hook(kind).await, container, instance, kind } }.boxed()
            }
            Action::Publish { status, version } => {
                writer::publish(term, pod, status, version).map(Input::Published).boxed()
            }
            Action::Remove => writer::remove(term, pod).map(Input::Removed).boxed(),
        })
    }

    fn record(&self, event: Event) {
        let pod = self.machine.pod();
        if matches!(event.reason.as_str(), "FailedCreatePodSandBox" | "FailedKillPod" | "FailedSync" | "WorkloadLost") {
            self.term.node.note_error(format!("pod {}/{}: {}", pod.pod_namespace(), pod.pod_name(), event.message));
        } else {
            tracing::debug!(reason = event.reason, "{}", event.message);
        }
        self.term.node.record(self.slot.subject.clone(), event);
    }

    fn caller(&self) -> Caller {
        Caller {
            term: self.term.clone(),
            memory: self.memory.clone(),
            subject: self.slot.subject.clone(),
            pod: self.machine.pod().clone(),
            id: self.machine.workload_id(),
            ips: self.machine.pod_ips(),
        }
    }

    fn target(&self, container: &str, instance: u32) -> Target {
        let (node, pod) = (&self.term.node, self.machine.pod());
        // A pod that the operator let share the machine's network can reach all of this itself.
        let on_host = pod.pod_spec().host_network == Some(true) && node.config().allow.host_namespaces;
        let machine = || {
            [node.config().ip.into(), ipnet::IpNet::from(std::net::IpAddr::from([127, 0, 0, 1]))]
                .map(|net| net.to_string())
        };
        Target {
            backend: self.term.backend.clone(),
            network: if on_host { PodNetwork::new(&machine()) } else { node.view().network.clone() },
            pod: pod.clone(),
            id: self.machine.workload_id(),
            ip: self.machine.pod_ips().into_iter().next().unwrap_or_default(),
            container: container.to_owned(),
            instance,
        }
    }

    /// None for a pod that will not rest for long: one with work under way, or one that is being deleted.
    fn pack(&mut self) -> Option<PackedPod> {
        let pod = self.machine.pod();
        if !self.under_way.is_empty() || pod.metadata.deletion_timestamp.is_some() {
            return None;
        }
        self.packed =
            self.packed.take().filter(|packed| packed.has_version_of(pod)).or_else(|| self.term.packer.pack(pod));
        let packed = self.packed.clone()?;
        self.machine.set_pod_aside();
        self.slot.state.lock().pod = Kept::Packed(packed.clone());
        Some(packed)
    }

    async fn wait(&mut self) {
        let after = |at: Timestamp| Timestamp::now().duration_until(at).max(jiff::SignedDuration::ZERO).unsigned_abs();
        let machine_at = self.machine.wake_at().and_then(|at| Instant::now().checked_add(after(at)));
        let wake = [machine_at, self.poller.due(), self.memory.renew_at()].into_iter().flatten().min();
        let packed = self.pack();
        let answer = tokio::select! {
            Some(input) = self.under_way.next() => Some(input),
            () = self.slot.arrived.notified() => None,
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => None,
        };
        packed.inspect(|pod| self.machine.take_back(pod.unpack()));
        let is_change = matches!(answer, Some(Input::Replied(_) | Input::Published(_) | Input::Removed(_)));
        self.changes_under_way -= usize::from(is_change);
        let polls = self.poller.take_due().then_some(Input::Changed);
        let renews = self.memory.take_renewal().then_some(Input::SourcesChanged);
        [answer, polls, renews].into_iter().flatten().for_each(|input| self.machine.handle(input, Timestamp::now()));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.poller.set_pace(&self.term, davit_lifecycle::Pace::Never);
        self.term.node.slots.remove(&self.slot);
        self.term.node.events.forget(&self.slot.subject.uid);
    }
}
