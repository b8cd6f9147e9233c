//! A model backend. A container's `args` script it: how many milliseconds it runs, its exit code, and how long it
//! takes to obey SIGTERM.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_lifecycle::{Call, PodExt, Reply, amounts};
use davit_model::{
    Capabilities, ContainerReport, ContainerSize, ContainerState, Description, Error, ErrorKind, Outcome, Polling,
    Profile, ProviderInfo, Report, ResizeOutcome, Result, Signal, Termination, WorkloadId, WorkloadState,
};
use k8s_openapi::api::core::v1::Pod;

use crate::clock::{FOR_EVER, Millis, WallClock};

#[derive(Debug, Clone, Copy)]
pub struct Kind {
    pub supervised: bool,
    pub deduplicates: bool,
    /// Whether changes come with a report, or need an observation after them.
    pub reports: bool,
    pub resizes: bool,
    /// It has feature `queue`, and restarts pods itself.
    pub queues: bool,
}

impl Kind {
    pub fn provider(self) -> ProviderInfo {
        let profile = Profile {
            features: ["*"].into_iter().chain(self.queues.then_some("queue")).map(Into::into).collect(),
            endpoints: Vec::new(),
            files: Vec::new(),
            os: "linux".into(),
            deduplicates: self.deduplicates,
            backend_restarts: self.queues,
            backend_probes: false,
            polling: Polling { changing_ms: 0, resting_ms: 0, batch: 1, per_minute: 0 },
        };
        let description =
            Description { name: "model".into(), version: "1".into(), summary: String::new(), settings: Vec::new() };
        let capabilities = Capabilities {
            workloads: true,
            containers: self.supervised,
            watch: true,
            logs: true,
            resize: self.resizes,
            ..Default::default()
        };
        ProviderInfo { description, profile, capabilities, digest: String::new() }
    }
}

pub struct Instance {
    number: u32,
    image: String,
    started: Millis,
    ends: Millis,
    exit_code: i32,
    obeys_after: Millis,
    /// Its request, in millicores.
    cpu: u64,
}

impl Instance {
    fn end_by(&mut self, time: Millis, exit_code: i32) {
        if time < self.ends {
            (self.ends, self.exit_code) = (time, exit_code);
        }
    }
}

pub struct Workload {
    pub id: WorkloadId,
    /// Bears another node's marks.
    pub foreign: bool,
    pub stopped: bool,
    containers: BTreeMap<String, Instance>,
}

impl Workload {
    pub fn new(id: WorkloadId, foreign: bool) -> Self {
        Self { id, foreign, stopped: false, containers: BTreeMap::new() }
    }

    pub fn runs(&self, now: Millis) -> bool {
        self.containers.values().any(|instance| instance.ends > now)
    }

    /// When its containers will end, so that the event stream can say so.
    pub fn endings(&self, now: Millis) -> Vec<Millis> {
        self.containers.values().map(|instance| instance.ends).filter(|ends| (now..FOR_EVER).contains(ends)).collect()
    }

    pub fn cpu_of(&self, container: &str) -> u64 {
        self.containers[container].cpu
    }

    pub fn halt(&mut self, now: Millis) {
        self.stopped = true;
        for instance in self.containers.values_mut() {
            instance.end_by(now, 137);
        }
    }

    fn is(&self, id: &WorkloadId) -> bool {
        (&self.id.uid, self.id.attempt) == (&id.uid, id.attempt)
    }
}

pub struct Backend {
    pub kind: Kind,
    /// The replicas read the same clock.
    pub clock: WallClock,
    pub workloads: Vec<Workload>,
    /// When each pod's containers were started, by UID and name.
    pub starts: BTreeMap<(String, String), Vec<Millis>>,
    /// When each workload that no longer exists was removed.
    pub removed: BTreeMap<(String, u32), Millis>,
    /// The answer to every resize, in place of making it.
    pub resize_answer: Option<Result<ResizeOutcome>>,
    /// What is said of every workload in place of the truth. A stop ends that, unless it says that all had ended.
    pub scripted_report: Option<Report>,
}

impl Backend {
    pub fn new(kind: Kind) -> Self {
        let (clock, workloads, starts, removed) = Default::default();
        Self { kind, clock, workloads, starts, removed, resize_answer: None, scripted_report: None }
    }

    pub fn find(&self, id: &WorkloadId) -> Option<&Workload> {
        self.workloads.iter().find(|workload| workload.is(id))
    }

    pub fn remove(&mut self, id: &WorkloadId, now: Millis) {
        if self.find(id).is_some() {
            self.removed.insert((id.uid.clone(), id.attempt), now);
        }
        self.workloads.retain(|workload| !workload.is(id));
    }

    pub fn call(&mut self, pod: &Arc<Pod>, id: &WorkloadId, call: &Call, now: Millis) -> Result<Reply> {
        let index = self.workloads.iter().position(|workload| workload.is(id));
        match (call, index) {
            (Call::Observe, _) => return Ok(Reply::Observed(self.report(id, now))),
            (Call::Prepare | Call::UpdateFiles | Call::UpdateSpec, _) => return Ok(Reply::Done),
            (Call::LogTail { .. }, _) => return Ok(Reply::Text("last words\n".into())),
            (Call::User { .. }, _) => return Ok(Reply::User(None)),
            (Call::Resize { containers, .. }, _) => return self.resize(id, containers).map(Reply::Resized),
            (Call::Create, _) if pod.pod_name() == "refused" => {
                return Err(Error::new(ErrorKind::Invalid, "no such size"));
            }
            (Call::Create, Some(_)) if self.kind.deduplicates => {}
            (Call::Create, _) => {
                self.workloads.push(Workload::new(id.clone(), false));
                for container in pod.pod_spec().containers.iter().filter(|_| !self.kind.supervised).collect::<Vec<_>>()
                {
                    self.start(self.workloads.len() - 1, pod, &container.name, 0, now);
                }
            }
            (Call::Start { container, instance, .. }, Some(index)) if !self.workloads[index].stopped => {
                if self.workloads[index].containers.get(container).is_none_or(|newest| newest.number < *instance) {
                    self.start(index, pod, container, *instance, now);
                }
            }
            (Call::Start { .. }, _) => return Err(Error::new(ErrorKind::Unavailable, "no such workload")),
            (Call::Signal { container, instance, signal }, Some(index)) => {
                match (
                    self.workloads[index].containers.get_mut(container).filter(|newest| newest.number == *instance),
                    signal,
                ) {
                    (Some(target), Signal::Terminate) => target.end_by(now + target.obeys_after, 143),
                    (Some(target), Signal::Kill) => target.end_by(now, 137),
                    (None, _) => {}
                }
            }
            (Call::Stop { .. }, Some(index)) => self.workloads[index].halt(now),
            (Call::Delete, _) => self.remove(id, now),
            (Call::Signal { .. } | Call::Stop { .. }, None) => {}
        }
        let report = self.report(id, now).filter(|_| self.kind.reports);
        Ok(Reply::Changed(Outcome { handle: None, again_ms: None, report }))
    }

    fn resize(&mut self, id: &WorkloadId, sizes: &[ContainerSize]) -> Result<ResizeOutcome> {
        if let Some(answer) = &self.resize_answer {
            return answer.clone();
        }
        let instances = self.workloads.iter_mut().filter(|it| it.is(id)).flat_map(|it| &mut it.containers);
        for (name, instance) in instances {
            if let Some(size) = sizes.iter().find(|size| (&size.name, size.instance) == (name, instance.number)) {
                instance.cpu = size.requests.iter().find(|(resource, _)| resource == "cpu").map_or(0, |(_, cpu)| *cpu);
            }
        }
        Ok(ResizeOutcome::Done)
    }

    fn start(&mut self, index: usize, pod: &Pod, name: &str, number: u32, now: Millis) {
        let (_, spec) = pod.all_containers().find(|(_, spec)| spec.name == name).unwrap();
        let script = |at: usize| spec.args.as_ref().and_then(|args| args.get(at)?.parse::<u64>().ok());
        let instance = Instance {
            number,
            image: spec.image.clone().unwrap(),
            started: now,
            ends: script(0).map_or(FOR_EVER, |runs| now + runs),
            exit_code: script(1).unwrap_or(0) as i32,
            obeys_after: script(2).unwrap_or(0),
            cpu: amounts(spec.resources.as_ref().and_then(|it| it.requests.as_ref())).remove("cpu").unwrap_or(0),
        };
        self.workloads[index].containers.insert(name.into(), instance);
        self.starts.entry((pod.pod_uid().into(), name.into())).or_default().push(now);
    }

    fn report(&self, id: &WorkloadId, now: Millis) -> Option<Report> {
        let workload = self.find(id)?;
        if self.scripted_report.as_ref().is_some_and(|it| !workload.stopped || it.state == WorkloadState::Stopped) {
            return self.scripted_report.clone();
        }
        let container = |(name, instance): (&String, &Instance)| ContainerReport {
            name: name.clone(),
            instance: instance.number,
            id: format!("model://{}-{name}-{}", id.attempt, instance.number),
            image: instance.image.clone(),
            image_id: "sha256:1".into(),
            state: if instance.ends > now {
                ContainerState::Running(Some(self.clock.nanos(instance.started)))
            } else {
                let (started, finished) =
                    (Some(self.clock.nanos(instance.started)), Some(self.clock.nanos(instance.ends)));
                let (reason, message) = Default::default();
                ContainerState::Terminated(Termination {
                    exit_code: instance.exit_code,
                    reason,
                    message,
                    started,
                    finished,
                })
            },
            previous: None,
            started: true,
            ready: true,
        };
        let over = workload.stopped || !self.kind.supervised && !workload.runs(now);
        Some(Report {
            state: if over { WorkloadState::Stopped } else { WorkloadState::Active },
            reason: String::new(),
            message: String::new(),
            ips: vec!["10.0.0.2".into()],
            containers: workload.containers.iter().map(container).collect(),
            handle: None,
            recheck_ms: None,
        })
    }
}
