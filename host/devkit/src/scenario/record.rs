//! `davit test --record`: makes a scenario's calls against the real backend, and writes down what happened.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use davit_backend::{Message, Pipe, PipeReader, PipeWriter};
use davit_config::{ProviderSpec, is_called};
use davit_model::Description;
use davit_registry::Loader;
use davit_sandbox::{
    Component, Context, Incoming, Level, Mode, Outgoing, Provider, ProviderConfig, Sandbox, Script, SshRequest,
};
use davit_ssh::{Action, Ending, Exit, Process};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use url::Position;

use super::call::Call;
use super::file::Scenario;
use super::shorthand::{self, Handles};
use super::{scripted, ssh};
use crate::fake::{self, FakeBackend, Responder};
use crate::redact::{Redactions, is_sensitive, without_sealed};

/// A real backend may take minutes over one call.
const STEP_LIMIT: Duration = Duration::from_secs(600);

const MAX_FILE_MIB: u64 = 32;

/// Headers that say nothing to a guest.
const NOISE: [&str; 6] = ["connection", "content-length", "date", "server", "transfer-encoding", "upgrade"];

/// What crossed a connection, in order: whether the backend sent it, and the message, or none for the end.
type Traffic = Arc<Mutex<Vec<(bool, Option<Message>)>>>;

/// An SSH request, what crossed its pipe, and its end if the guest waited for that.
type Session = (Action, Traffic, Arc<Mutex<Option<davit_model::Result<Exit>>>>);

/// Passes requests on to the real backend, and keeps each exchange.
struct Recorder {
    live: Arc<Provider>,
    /// The start, by the real clock and by the fake one.
    began: (Instant, u64),
    exchanges: Mutex<Vec<(Value, Mode, Traffic)>>,
    sessions: Mutex<Vec<Session>>,
    /// The granted files that the guest has read, or why one could not be.
    files: Mutex<BTreeMap<String, Result<Bytes>>>,
}

/// A scenario that is being written.
pub(super) struct Recording {
    /// Its requests reach the real backend, and are kept for the next step that is added.
    pub provider: Arc<Provider>,
    backend: Arc<FakeBackend<Recorder>>,
    redactions: Redactions,
    /// The scenario, but for its steps.
    head: Value,
    steps: Vec<Value>,
}

/// Fails before anything is done if the recording could not be written.
pub(super) fn check_destination(path: &Path) -> Result<()> {
    ensure!(!path.exists(), "{} exists; remove it, or record to another file", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "the folder for {} does not exist", path.display());
    Ok(())
}

/// Records each scenario with its provider, and writes them all to a new file.
pub async fn record_to_file(loader: &Loader, scenarios: Vec<(&Scenario, ProviderSpec)>, path: &Path) -> Result<()> {
    check_destination(path)?;
    let mut documents = Vec::new();
    for (scenario, mut spec) in scenarios {
        let context = Context { cluster: scenario.cluster.clone(), node: scenario.node.clone(), ..Context::default() };
        let live = loader.open(&mut spec, context).await?;
        let (component, config) = loader.load(&spec).await?;
        let recording = Recording::begin(&loader.sandbox, &component, config, live, scenario).await?;
        documents.push(serde_saphyr::to_string(&record(recording, scenario).await?)?);
    }
    std::fs::write(path, documents.join("---\n")).with_context(|| format!("cannot write {}", path.display()))
}

/// Returns the recorded scenario.
async fn record(mut recording: Recording, scenario: &Scenario) -> Result<Value> {
    let mut handles = Handles::default();
    for step in scenario.steps.iter().map(|step| &step.value) {
        recording.backend.advance(step.advance.unwrap_or_default().unsigned_abs());
        let mut written =
            json!({ "advance": step.advance.map(|by| format!("{by:#}")), "call": step.call, "with": step.with });
        let mut outcome = None;
        if let Some(name) = &step.call {
            let call: Call = shorthand::read(&json!({ name: step.with }), &handles)?;
            let ids = call.workload_ids();
            let answer = tokio::time::timeout(STEP_LIMIT, call.make(&recording.provider)).await;
            let (result, output) = answer.map_err(|_| anyhow!("{name} does not end, so it cannot be recorded"))?;
            if let Ok(value) = &result {
                handles.learn(&ids, value);
            }
            (outcome, written["output"]) = (Some(result), output);
        }
        recording.add_step(written, outcome);
    }
    recording.finish()
}

impl Recording {
    /// `config` has the scenario's settings and the operator's.
    pub async fn begin(
        sandbox: &Sandbox,
        component: &Arc<Component>,
        config: ProviderConfig,
        live: Arc<Provider>,
        scenario: &Scenario,
    ) -> Result<Self> {
        let redactions = Redactions::of_settings(&config);
        let settings = settings(component.description(), &config);
        let facts = live.facts().await.map_err(|error| anyhow!(error.message))?;
        // The clock is the fake one, so that a replay makes the same requests, but it starts at the real time.
        let now = Timestamp::from_second(Timestamp::now().as_second())?;
        let recorder = Recorder {
            live,
            began: (Instant::now(), fake::nanoseconds(now)),
            exchanges: Mutex::default(),
            sessions: Mutex::default(),
            files: Mutex::default(),
        };
        let mut backend = scripted::backend(scenario, recorder, now);
        backend.facts = facts.into_iter().collect();
        let facts: Value =
            backend.facts.iter().map(|(name, facts)| (name, facts.iter().cloned().collect::<Value>())).collect();
        let files: Value = scenario.files.iter().map(|(path, data)| (path, bytes(&data.0))).collect();
        let head = json!({
            "name": scenario.name, "settings": settings, "cluster": scenario.cluster, "node": scenario.node, "now": now,
            "facts": tidy(facts), "files": files, "pods": scenario.pods, "pod-ranges": scenario.pod_ranges,
        });

        let backend = Arc::new(backend);
        let (cluster, node) = (scenario.cluster.clone(), scenario.node.clone());
        let context = Context { cluster, node, script: Some(backend.clone()), ..Context::default() };
        let provider =
            Provider::new(sandbox, component.clone(), ProviderConfig { trusted: true, ..config }, context).await?;
        Ok(Self { provider, backend, redactions, head, steps: Vec::new() })
    }

    pub fn add_pod(&mut self, uid: &str, pod: Value) {
        self.backend.add_pod(uid, pod.to_string());
        self.head["pods"][uid] = pod;
    }

    /// Moves the fake clock up to the real one, and says by how much.
    pub fn keep_time(&self) -> Duration {
        let (real, fake) = self.backend.responder.began;
        let behind = real.elapsed().saturating_sub(Duration::from_nanos(self.backend.now() - fake));
        let behind = Duration::from_millis(behind.as_millis().try_into().unwrap_or_default());
        self.backend.advance(behind);
        behind
    }

    /// Completes a step with its call's result, if it has a call, and with the exchanges since the step before.
    pub fn add_step(&mut self, mut step: Value, result: Option<davit_model::Result<Value>>) {
        match result {
            Some(Ok(value)) => step["result"] = value,
            Some(Err(error)) => step["error"] = shorthand::write(&error),
            None => {}
        }
        let exchanges = std::mem::take(&mut *self.backend.responder.exchanges.lock());
        step["http"] = exchanges.into_iter().map(finish).collect();
        let sessions = std::mem::take(&mut *self.backend.responder.sessions.lock());
        step["ssh"] = sessions.into_iter().map(finish_session).collect();
        self.steps.push(tidy(step));
    }

    /// The scenario, with its secrets redacted.
    pub fn finish(self) -> Result<Value> {
        let Self { backend, mut redactions, mut head, steps, .. } = self;
        for (path, content) in std::mem::take(&mut *backend.responder.files.lock()) {
            let content = content?;
            if Path::new(&path).file_name().is_some_and(|name| name.to_string_lossy().split('.').any(is_sensitive)) {
                redactions.add(String::from_utf8_lossy(&content).trim());
            } else {
                tracing::warn!(
                    "the recording holds the contents of {path}; look for secrets in it before you share it"
                );
            }
            // As hex, a JSON file in another encoding would hide its secrets from the redaction.
            let json =
                davit_config::files::read_text(Path::new(&path)).ok().and_then(|text| text.parse::<Value>().ok());
            redactions.learn(json.as_ref().unwrap_or_default());
            head["files"][path] = match (bytes(&content), json) {
                (Value::Object(_), Some(json)) => json.to_string().into(),
                (written, _) => written,
            };
        }
        head["steps"] = steps.into();
        let mut recording = tidy(head);
        redactions.learn(&recording["steps"]);
        redactions.apply_within(&mut recording);
        Ok(recording)
    }
}

/// The settings that the guest saw, wherever they came from. The host's own have no part in a replay.
fn settings(description: &Description, config: &ProviderConfig) -> Value {
    let mut kept = json!({});
    for setting in &description.settings {
        let given = config.settings.iter().find(|(key, _)| is_called(setting, key)).map(|(_, it)| it);
        match given.or_else(|| setting.env.iter().find_map(|name| config.env.get(name))) {
            Some(value) if !setting.host_only => kept[&setting.name] = value.as_str().into(),
            Some(_) if setting.required => kept[&setting.name] = "REDACTED".into(),
            _ => {}
        }
    }
    kept
}

/// Leaves out the keys that say nothing.
fn tidy(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, it| {
            !it.is_null() && (matches!(key.as_str(), "json" | "result") || *it != json!({}) && *it != json!([]))
        });
    }
    value
}

fn bytes(data: &[u8]) -> Value {
    match str::from_utf8(data) {
        Ok(text) if !text.contains('\0') => text.into(),
        _ => json!({ "hex": hex::encode(data) }),
    }
}

fn finish((mut exchange, mode, traffic): (Value, Mode, Traffic)) -> Value {
    let traffic = std::mem::take(&mut *traffic.lock());
    let is_whole = mode == Mode::Body && !traffic.iter().any(|(_, it)| matches!(it, Some(Message::Failed(_))));
    if exchange["reply"].is_null() {
        return exchange;
    }
    if is_whole {
        let sent = joined(traffic);
        match serde_json::from_slice::<Value>(&sent) {
            Ok(json) if json.is_object() || json.is_array() => exchange["reply"]["json"] = json,
            _ if sent.is_empty() => {}
            _ => exchange["reply"]["body"] = bytes(&sent),
        }
        return exchange;
    }
    exchange["reply"]["stream"] = turns(traffic);
    exchange
}

fn finish_session((action, traffic, exit): Session) -> Value {
    let (traffic, mut exchange) = (std::mem::take(&mut *traffic.lock()), ssh::description(&action));
    let exit = match exit.lock().take() {
        // A stream that broke says so itself.
        Some(Err(error)) if traffic.is_empty() || !matches!(action, Action::Spawn { .. }) => {
            exchange["fail"] = shorthand::write(&error);
            return exchange;
        }
        exit => exit.and_then(Result::ok).unwrap_or(Exit::with_code(0)),
    };
    let unless_empty = |data: &[u8]| (!data.is_empty()).then(|| bytes(data));
    let mut reply = match action {
        Action::Run { .. } => json!({ "stdout": unless_empty(&joined(traffic)) }),
        Action::Spawn { .. } => json!({ "stream": turns(traffic) }),
        Action::ReadFile { .. } if exit.code == Some(0) => json!({ "content": bytes(&joined(traffic)) }),
        Action::ReadFile { .. } | Action::WriteFile { .. } => return exchange,
    };
    reply["stderr"] = unless_empty(&exit.stderr).into();
    exchange["reply"] = tidy(reply);
    if exit.code != Some(0) {
        exchange["reply"]["exit-code"] = exit.code.into();
    }
    tidy(exchange)
}

/// All that the backend sent.
fn joined(traffic: Vec<(bool, Option<Message>)>) -> Vec<u8> {
    traffic.into_iter().filter_map(|(_, message)| message?.into_bytes().ok()).collect::<Vec<_>>().concat()
}

fn turns(traffic: Vec<(bool, Option<Message>)>) -> Value {
    let ended = traffic.iter().position(|turn| *turn == (true, None)).unwrap_or(traffic.len());
    let turns = traffic.into_iter().take(ended).map(|turn| match turn {
        (_, Some(Message::Failed(reason))) => json!({ "break": reason }),
        (true, Some(Message::Text(text))) => json!({ "send-text": text }),
        (from_backend, Some(message)) => {
            json!({ if from_backend { "send" } else { "expect" }: bytes(&message.into_bytes().unwrap_or_default()) })
        }
        (_, None) => "expect-end".into(),
    });
    turns.collect()
}

async fn tee(mut from: PipeReader, to: PipeWriter, from_backend: bool, traffic: Traffic) {
    loop {
        let message = tokio::select! {
            message = from.recv() => message,
            () = to.closed() => return,
        };
        traffic.lock().push((from_backend, message.clone()));
        let Some(message) = message else { return };
        if to.send(message).await.is_err() {
            return;
        }
    }
}

impl Recorder {
    /// Gives the backend the time that the fake clock has skipped.
    async fn catch_up(&self, now: u64) {
        tokio::time::sleep_until(self.began.0 + Duration::from_nanos(now - self.began.1)).await;
    }
}

#[async_trait]
impl Responder for Recorder {
    const IS_LIVE: bool = true;

    async fn respond(&self, request: Outgoing, now: u64) -> davit_model::Result<Incoming> {
        self.catch_up(now).await;
        let (mode, traffic) = (request.mode, Traffic::default());
        let json = serde_json::from_slice(&request.body).ok().map(without_sealed);
        let line = format!("{} {}", request.method, &request.url[Position::BeforePath..]);
        let mut exchange = tidy(json!({ "request": line, "json": json }));
        // The answer to a HEAD has no body to tell its length.
        let is_head = request.method == "HEAD";
        let is_noise = |name: &str| NOISE.contains(&name) && !(is_head && name == "content-length");
        let released = CancellationToken::new();
        let answer = self.live.relay(request, released.clone()).await.map(|Incoming { status, headers, body }| {
            let kept = headers.iter().filter(|(name, _)| !is_noise(name) && !is_sensitive(name));
            exchange["reply"] = tidy(json!({ "status": status, "headers": kept.cloned().collect::<Value>() }));
            let ((guest, near), traffic) = (Pipe::pair(), traffic.clone());
            tokio::spawn(async move {
                let _released = released.drop_guard();
                let upward = if mode == Mode::Body { Traffic::default() } else { traffic.clone() };
                tokio::join!(
                    tee(body.reader, near.writer, true, traffic),
                    tee(near.reader, body.writer, false, upward)
                );
            });
            Incoming { status, headers, body: guest }
        });
        if let Err(error) = &answer {
            exchange["fail"] = shorthand::write(error);
        }
        self.exchanges.lock().push((exchange, mode, traffic));
        answer
    }

    async fn perform(&self, request: SshRequest, now: u64) -> davit_model::Result<Process> {
        self.catch_up(now).await;
        let (traffic, noted) = (Traffic::default(), Arc::new(Mutex::new(None)));
        let is_stream = matches!(request.action, Action::Spawn { .. });
        self.sessions.lock().push((request.action.clone(), traffic.clone(), noted.clone()));
        let started = self.live.relay_ssh(request).await;
        let Process { pipe, ending } = started.inspect_err(|error| *noted.lock() = Some(Err(error.clone())))?;
        let (guest, near) = Pipe::pair();
        let upward = if is_stream { traffic.clone() } else { Traffic::default() };
        tokio::spawn(tee(pipe.reader, near.writer, true, traffic));
        tokio::spawn(tee(near.reader, pipe.writer, false, upward));
        let ending = Ending::new(async move {
            let exit = ending.wait().await;
            noted.lock().insert(exit).clone()
        });
        Ok(Process { pipe: guest, ending })
    }

    /// The live provider has been loaded, so this file is granted.
    fn placeholder_file(&self, path: &str) -> Option<Bytes> {
        let real = PathBuf::from(davit_files::expand_home(path));
        let read = real.exists().then(|| davit_files::read(&real, MAX_FILE_MIB).map(Bytes::from))?;
        self.files.lock().entry(path.into()).or_insert(read).as_ref().ok().cloned()
    }

    fn log(&self, _: Level, message: &str) {
        tracing::info!("the guest logged: {message}");
    }
}
