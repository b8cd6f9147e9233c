//! The I/O of one pod's worker. The loop itself is [`run_pod_worker`].

use std::net::Ipv4Addr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use davit_lifecycle::{
    Action, Arrival, Authority, DormantMachine, HookResult, Inbox, Input, Machine, Notice, Now, Pace, PodExt, PodHost,
    ProbeResult, ResizeRequest, Wake, run_pod_worker,
};
use davit_model::PodNetwork;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep_until};

use super::caller::{CallState, Caller};
use super::manager::PodManager;
use super::pacing::Poller;
use super::tunnel::{self, TunnelWatch};
use super::writer;
use crate::context::{PackedPod, PodHandle, StoredPod};
use crate::inputs::PodSources;
use crate::probes::{ExecShare, Target};

const CUT_OFF: &str = "the pod's tunnel is down";

struct PodWorker {
    manager: Arc<PodManager>,
    handle: Arc<PodHandle>,
    calls: Arc<CallState>,
    poller: Poller,
    tunnel: TunnelWatch,
    /// Made when the pod is first probed.
    exec_share: OnceLock<Arc<ExecShare>>,
    /// The pod as it last rested, which serves again after a probe or a poll.
    packed: Option<PackedPod>,
    under_way: FuturesUnordered<BoxFuture<'static, Input>>,
}

pub(super) async fn run(manager: Arc<PodManager>, handle: Arc<PodHandle>, machine: Box<Machine>, arrival: Arrival) {
    let listener: Weak<PodHandle> = Arc::downgrade(&handle);
    let mut worker = PodWorker {
        calls: Arc::new(CallState { sources: PodSources::new(listener), delivered: Default::default(), arrival }),
        poller: Poller::default(),
        tunnel: TunnelWatch::default(),
        exec_share: OnceLock::new(),
        packed: None,
        under_way: FuturesUnordered::new(),
        manager,
        handle,
    };
    run_pod_worker(machine, &mut worker).await;
}

impl PodHost for PodWorker {
    fn now(&self) -> Now {
        self.manager.now()
    }

    fn authority(&self) -> Authority {
        self.manager.node.authority()
    }

    fn take_inbox(&mut self) -> Inbox {
        let mut inbox = self.handle.take_inbox();
        inbox.workload_changed |= self.poller.take_due();
        inbox.sources_changed |= self.calls.sources.take_due_renewal();
        inbox
    }

    fn share(&mut self, machine: &Machine) {
        let manager = &self.manager;
        self.poller.set_pace(&manager.pacing, machine.pace());
        self.poller.schedule(&manager.pacing, &manager.provider().profile.polling, manager.node.pods.count());
        self.tunnel.follow(&manager.node, &self.handle, machine);

        let mut state = self.handle.state.lock();
        state.pod = StoredPod::Parsed(machine.pod().clone());
        state.summary = machine.summary();
        if machine.is_active() {
            if state.reservation.is_none() && !state.deleted {
                state.reservation = Some(manager.usage.lock().reserve(machine.pod()));
            }
        } else if let Some(reservation) = state.reservation.take() {
            manager.release(reservation);
            self.calls.sources.release();
        }
    }

    fn begin(&mut self, machine: &Machine, action: Action) {
        let answer = match action {
            Action::Event(event) => {
                tracing::debug!(reason = event.reason, "{}", event.message);
                return self.manager.node.record(self.handle.subject.clone(), event);
            }
            Action::Notify(notice) => return self.notify(machine.pod(), notice),
            Action::AskForRoom => {
                let request = ResizeRequest::new(machine.pod().clone(), self.now().wall);
                return self.manager.resizes.ask(self.handle.clone(), request);
            }
            Action::Call(call) => self.caller(machine).call(call).map(Input::Replied).boxed(),
            Action::FindImage { container, image } => {
                let (backend, id) = (self.manager.backend.clone(), machine.workload_id());
                async move {
                    Input::Image { result: backend.find_image(&id, &image).await, container, image, pulled: false }
                }
                .boxed()
            }
            Action::PullImage { container, image } => {
                let caller = self.caller(machine);
                async move { Input::Image { result: caller.pull(&image).await.map(Some), container, image, pulled: true } }.boxed()
            }
            Action::Probe { container, instance, kind } => {
                let (target, node) = (self.target(machine, &container, instance), self.manager.node.clone());
                async move {
                    let mut result = target.probe(kind).await;
                    if matches!(result, ProbeResult::Failed(_)) && tunnel::is_cut_off(&node, &target.id.uid).await {
                        result = ProbeResult::Errored(CUT_OFF.into());
                    }
                    Input::Probed { result, container, instance, kind }
                }
                .boxed()
            }
            Action::Hook { container, instance, kind } => {
                let (target, node) = (self.target(machine, &container, instance), self.manager.node.clone());
                async move {
                    let mut result = target.hook(kind).await;
                    if matches!(result, HookResult::Failed(_)) && tunnel::is_cut_off(&node, &target.id.uid).await {
                        result = HookResult::Errored(CUT_OFF.into());
                    }
                    Input::Hooked { result, container, instance, kind }
                }
                .boxed()
            }
            Action::Publish { status, version } => {
                let write = writer::publish(self.manager.clone(), machine.pod().clone(), status, version);
                write.map(Input::Published).boxed()
            }
            Action::Remove => writer::remove(self.manager.clone(), machine.pod().clone()).map(Input::Removed).boxed(),
        };
        self.under_way.push(answer);
    }

    async fn wait(&mut self, machine: Box<Machine>, wake: Wake) -> (Box<Machine>, Option<Input>) {
        let Some(packed) = self.pack(machine.pod()) else {
            return (machine, self.next_answer(wake).await);
        };
        let dormant = DormantMachine::new(machine);
        let answer = self.next_answer(wake).await;
        (dormant.wake(packed.unpack()), answer)
    }
}

impl PodWorker {
    /// None if something other than an answer ended the wait.
    async fn next_answer(&mut self, wake: Wake) -> Option<Input> {
        let node = &self.manager.node;
        let machine_at = wake.at.and_then(|at| self.manager.instant_of(at));
        let wake_at = [machine_at, self.poller.due(), self.calls.sources.next_renewal()].into_iter().flatten().min();
        let more_authority = async { Box::pin(node.until_authority_exceeds(wake.authority)).await };
        tokio::select! {
            Some(answer) = self.under_way.next() => Some(answer),
            () = self.handle.until_news() => None,
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => None,
            () = more_authority, if wake.authority != Authority::Full => None,
        }
    }

    /// None for a pod that will not rest for long: one with work under way, or one that is being deleted.
    fn pack(&mut self, pod: &Pod) -> Option<PackedPod> {
        if !self.under_way.is_empty() || pod.metadata.deletion_timestamp.is_some() {
            return None;
        }
        if !self.packed.as_ref().is_some_and(|packed| packed.has_version_of(pod)) {
            self.packed = self.manager.packer.pack(pod);
        }
        let packed = self.packed.clone()?;
        self.handle.state.lock().pod = StoredPod::Packed(packed.clone());
        Some(packed)
    }

    fn notify(&self, pod: &Pod, notice: Notice) {
        match notice {
            Notice::Fault(message) => {
                self.manager.node.errors.note(format!("pod {}/{}: {message}", pod.pod_namespace(), pod.pod_name()));
            }
            Notice::Refused(refusal) => {
                tracing::warn!(reason = %refusal.reason, "refused the pod: {}", refusal.message)
            }
            Notice::KeptDespite(refusal) => {
                tracing::warn!("kept a pod that had started, though a new one would be refused: {}", refusal.message);
            }
        }
    }

    fn caller(&self, machine: &Machine) -> Caller {
        Caller {
            manager: self.manager.clone(),
            state: self.calls.clone(),
            subject: self.handle.subject.clone(),
            pod: machine.admitted_pod(),
            id: machine.workload_id(),
            ips: machine.pod_ips(),
            tunnel_address: machine.tunnel_address(),
        }
    }

    fn target(&self, machine: &Machine, container: &str, instance: u32) -> Target {
        let (pod, behind_tunnel) = (machine.pod(), machine.tunnel_address().map(|address| address.ip.to_string()));
        Target {
            backend: self.manager.backend.clone(),
            network: self.network_of(pod),
            exec_share: self.exec_share.get_or_init(|| self.manager.exec_shares.for_pod(pod.pod_namespace())).clone(),
            pod: pod.clone(),
            id: machine.workload_id(),
            ip: behind_tunnel.or_else(|| machine.pod_ips().into_iter().next()).unwrap_or_default(),
            container: container.to_owned(),
            instance,
        }
    }

    /// Where the pod's probes and hooks may connect.
    fn network_of(&self, pod: &Pod) -> PodNetwork {
        let node = &self.manager.node;
        let config = node.config();
        if pod.pod_spec().host_network != Some(true) || !config.allow.of(pod.pod_namespace()).host_namespaces {
            return node.view().network.clone();
        }
        // A pod that the operator let share the machine's network can reach these itself.
        PodNetwork::new(&[config.ip, Ipv4Addr::LOCALHOST.into()].map(|ip| IpNet::from(ip).to_string()))
    }
}

impl Drop for PodWorker {
    fn drop(&mut self) {
        let manager = &self.manager;
        self.poller.set_pace(&manager.pacing, Pace::Never);
        if let Some(reservation) = self.handle.state.lock().reservation.take() {
            manager.release(reservation);
        }
        manager.node.roster.release(&self.handle.subject.uid);
        manager.node.pods.remove(&self.handle);
        manager.node.events.forget(&self.handle.subject.uid);
        if std::thread::panicking() {
            let name = &self.handle.subject.name;
            manager.node.errors.note(format!("the worker of pod {name} panicked, and will be started again"));
            manager.node.worker_panics.fetch_add(1, Ordering::Relaxed);
            manager.worker_panicked.notify_one();
        }
    }
}
