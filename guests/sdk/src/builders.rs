//! Short ways to make and read the generated records.

use crate::*;

pub fn strings<S: Into<String>>(items: impl IntoIterator<Item = S>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

pub fn pairs<K: Into<String>, V: Into<String>>(items: impl IntoIterator<Item = (K, V)>) -> Pairs {
    items.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// The first value with exactly this name.
pub fn lookup<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

pub fn amount(amounts: &[(String, u64)], resource: &str) -> Option<u64> {
    amounts.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount)
}

impl Workload {
    pub fn annotation(&self, name: &str) -> Option<&str> {
        lookup(&self.annotations, name)
    }

    pub fn volume(&self, name: &str) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.name == name)
    }
}

impl Outcome {
    pub fn done() -> Self {
        Self::default()
    }

    /// The change is under way, and the host should repeat the call after this long.
    pub fn again(milliseconds: u32) -> Self {
        Self { again_ms: Some(milliseconds), ..Self::default() }
    }

    #[must_use]
    pub fn with_handle(self, handle: impl Into<String>) -> Self {
        Self { handle: Some(handle.into()), ..self }
    }

    #[must_use]
    pub fn with_report(self, report: Report) -> Self {
        Self { report: Some(report), ..self }
    }
}

impl Report {
    pub fn new(state: WorkloadState) -> Self {
        Self { state, ..Self::default() }
    }

    /// Says that the backend interrupted the workload through no fault of the pod, for a reason such as `Preempted`.
    /// A `Stopped` report then fails the pod with the condition `DisruptionTarget`, and a `Pending` one is a requeue.
    #[must_use]
    pub fn disrupted(self, word: impl AsRef<str>, message: impl Into<String>) -> Self {
        Self { reason: format!("Disrupted/{}", word.as_ref()), message: message.into(), ..self }
    }
}

impl ContainerReport {
    pub fn new(name: impl Into<String>, state: ContainerState) -> Self {
        Self { name: name.into(), state, ..Self::default() }
    }
}

impl ContainerState {
    pub fn waiting(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Waiting(Waiting { reason: reason.into(), message: message.into() })
    }
}

impl Polling {
    /// For a provider that watches, or sets `recheck_ms`.
    pub const NEVER: Self = Self { changing_ms: 0, resting_ms: 0, batch: 1, per_minute: 0 };
}

impl WantedEndpoint {
    pub fn new(name: impl Into<String>, origin: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            origin: origin.into(),
            methods: Vec::new(),
            paths: Vec::new(),
            credential: None,
            requests_per_minute: None,
        }
    }

    #[must_use]
    pub fn methods<S: Into<String>>(self, methods: impl IntoIterator<Item = S>) -> Self {
        Self { methods: strings(methods), ..self }
    }

    #[must_use]
    pub fn paths<S: Into<String>>(self, prefixes: impl IntoIterator<Item = S>) -> Self {
        Self { paths: strings(prefixes), ..self }
    }

    #[must_use]
    pub fn credential(self, credential: WantedCredential) -> Self {
        Self { credential: Some(credential), ..self }
    }

    #[must_use]
    pub fn requests_per_minute(self, budget: u32) -> Self {
        Self { requests_per_minute: Some(budget), ..self }
    }
}

impl WantedCredential {
    pub fn new(kind: impl Into<String>) -> Self {
        Self { kind: kind.into(), values: Vec::new(), settings: Vec::new() }
    }

    /// Gives a parameter a literal value.
    #[must_use]
    pub fn value(mut self, parameter: impl Into<String>, value: impl Into<String>) -> Self {
        self.values.push((parameter.into(), value.into()));
        self
    }

    /// Has the host take a parameter from a setting, which may be host-only.
    #[must_use]
    pub fn setting(mut self, parameter: impl Into<String>, setting: impl Into<String>) -> Self {
        self.settings.push((parameter.into(), setting.into()));
        self
    }
}
