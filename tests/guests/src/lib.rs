//! A provider that misbehaves on request.
//!
//! A pod's annotation `fault` picks what `create` does wrong, and the setting `check` does the same for the node's
//! check. Any other pod just runs, and reading its log performs the steps in its annotation `steps`.

mod faults;
mod report;
mod ssh;
mod steps;

use davit_sdk::*;
use serde::Deserialize;

use crate::report::running;

pub struct Rogue;

export!(Rogue: provider, workloads, logs);

#[derive(Deserialize)]
struct Wanted {
    name: String,
    origin: String,
    #[serde(default)]
    methods: Vec<String>,
    #[serde(default)]
    paths: Vec<String>,
}

impl Wanted {
    fn into_endpoint(self) -> WantedEndpoint {
        let credential = self.origin.starts_with("ssh:").then(|| WantedCredential::new("ssh"));
        WantedEndpoint {
            credential,
            ..WantedEndpoint::new(self.name, self.origin).methods(self.methods).paths(self.paths)
        }
    }
}

fn parse<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::invalid(error.to_string()))
}

fn annotation(id: &WorkloadId, name: &str) -> Option<String> {
    let pod: serde_json::Value = host::pod(&id.uid)?;
    pod["metadata"]["annotations"][name].as_str().map(String::from)
}

/// A test edits this text in the built component, to get a later release that wants more with the same settings.
fn is_greedy() -> bool {
    std::hint::black_box("greed: off").ends_with("on!")
}

impl Provider for Rogue {
    fn describe() -> Description {
        let settings = vec![
            Setting::text("check", "The fault of the node's check"),
            Setting::text("endpoints", "The endpoints to want, as JSON").default_to("[]"),
            Setting::text("files", "The files to want"),
            Setting::text("remnant", "The UID that it lists for ever. With this, a delete leaves a stopped remnant"),
            Setting::text("password", "A secret that it tries to read").env(["ROGUE_PASSWORD"]),
        ];
        description!("rogue", settings)
    }

    fn configure() -> Result<Profile> {
        let settings = Settings::load();
        let wanted = parse::<Vec<Wanted>>(settings.require("endpoints")?)?.into_iter();
        Ok(Profile {
            features: strings(["*"]),
            endpoints: wanted.map(Wanted::into_endpoint).collect(),
            files: strings(settings.list("files").into_iter().chain(is_greedy().then_some("one-more-file"))),
            deduplicates: true,
            ..Profile::default()
        })
    }

    fn check() -> Result<Health> {
        faults::leave_a_trace();
        if let Some(fault) = Settings::load().get("check") {
            faults::inject(fault, &Workload::default())?;
        }
        Ok(Health { capacity: vec![("pods".into(), 1000)], ..Health::default() })
    }
}

impl Workloads for Rogue {
    fn create(workload: Workload) -> Result<Outcome> {
        host::info(format!("asked to create {}/{}", workload.id.namespace, workload.id.name));
        match workload.annotation("fault") {
            Some(fault) => faults::inject(fault, &workload),
            None => {
                let recheck_ms = workload.annotation("miscount").map(|_| 0);
                Ok(Outcome::done().with_handle("running").with_report(Report { recheck_ms, ..running() }))
            }
        }
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        if ids.iter().any(|id| annotation(id, "miscount").is_some()) {
            return Ok(vec![Ok(None); ids.len() + 1]);
        }
        let report =
            |handle: &String| if handle == "remnant" { Report::new(WorkloadState::Stopped) } else { running() };
        Ok(ids.iter().map(|id| Ok(id.handle.as_ref().map(report))).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        let remnant =
            Settings::load().get("remnant").map(|uid| WorkloadId { uid: uid.into(), ..WorkloadId::default() });
        Ok(remnant.into_iter().collect())
    }

    fn stop(_: WorkloadId, _: u32) -> Result<Outcome> {
        Ok(Outcome::done().with_report(Report::new(WorkloadState::Stopped)))
    }

    fn delete(id: WorkloadId) -> Result<Outcome> {
        if Settings::load().get("remnant").is_some() {
            host::info(format!("leaving a remnant of {}", id.uid));
            return Ok(Outcome::done().with_handle("remnant"));
        }
        Ok(Outcome::done())
    }
}

impl Logs for Rogue {
    fn read(id: WorkloadId, _: LogRequest) -> Result<Option<String>> {
        for step in parse::<Vec<steps::Step>>(&annotation(&id, "steps").unwrap_or_default())? {
            logs::send(&[LogChunk { time: None, data: format!("{}\n", step.perform()).into_bytes() }]);
        }
        Ok(None)
    }
}
