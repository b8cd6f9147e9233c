//! Holds a guest to the requests that a scenario expects, and gives the replies that it scripts.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Error, Result, bail};
use async_trait::async_trait;
use davit_backend::Pipe;
use davit_model::ErrorKind;
use davit_sandbox::{Incoming, Level, Mode, Outgoing, SshRequest};
use davit_ssh::Process;
use jiff::Timestamp;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use url::{Position, form_urlencoded};

use super::file::{self, Exchange, Scalars, Scenario, SshExchange, Step, Turn};
use super::{conversation, pattern, shorthand, ssh};
use crate::fake::{FakeBackend, PodEvent, Responder};

/// How much of an unexpected request's body is shown.
const SHOWN_CHARACTERS: usize = 2000;

/// A backend with the scenario's facts, files and pods, whose clock starts at `now`.
pub fn backend<R: Responder>(scenario: &Scenario, responder: R, now: Timestamp) -> FakeBackend<R> {
    let mut backend = FakeBackend::new(responder, now);
    backend.facts = scenario.facts.iter().map(|(endpoint, facts)| (endpoint.clone(), file::texts(facts))).collect();
    backend.files = scenario.files.iter().map(|(path, data)| (path.clone(), data.0.clone().into())).collect();
    backend.pod_ranges.clone_from(&scenario.pod_ranges);
    for (uid, pod) in &scenario.pods {
        backend.add_pod(uid, shorthand::text(pod));
    }
    backend
}

pub struct Expectations {
    step: Mutex<Progress>,
    complain: mpsc::UnboundedSender<Error>,
    complaints: tokio::sync::Mutex<mpsc::UnboundedReceiver<Error>>,
}

/// What is left of the present step, and what has happened in it.
#[derive(Default)]
struct Progress {
    /// Each with its line in the file.
    expected: VecDeque<(u64, Exchange)>,
    /// SSH keeps an order of its own.
    expected_ssh: VecDeque<(u64, SshExchange)>,
    requests: usize,
    conversations: JoinSet<()>,
    events: Vec<Value>,
    log: String,
}

impl Expectations {
    pub fn new() -> Self {
        let (complain, complaints) = mpsc::unbounded_channel();
        Self { step: Mutex::default(), complain, complaints: complaints.into() }
    }

    pub fn begin(&self, step: &Step) {
        let expected = step.http.iter().map(|exchange| (exchange.referenced.line(), exchange.value.clone())).collect();
        let expected_ssh = step.ssh.iter().map(|it| (it.referenced.line(), it.value.clone())).collect();
        *self.step.lock() = Progress { expected, expected_ssh, ..Progress::default() };
    }

    /// Resolves when the guest departs from the script.
    pub async fn mismatch(&self) -> Error {
        self.complaints.lock().await.recv().await.expect("this backend holds a sender")
    }

    /// Checks, once the call has returned, that all the step's exchanges took place.
    pub async fn end(&self) -> Result<()> {
        let conversations = std::mem::take(&mut self.step.lock().conversations);
        conversations.join_all().await;
        if let Ok(complaint) = self.complaints.lock().await.try_recv() {
            return Err(complaint);
        }
        let step = self.step.lock();
        if let Some((line, exchange)) = step.expected.front() {
            bail!("request {} (line {line}) never came\n- {}", step.requests + 1, exchange.request);
        }
        if let Some((line, exchange)) = step.expected_ssh.front() {
            bail!("request {} (line {line}) never came\n- {}", step.requests + 1, exchange.title());
        }
        Ok(())
    }

    pub fn events(&self) -> Value {
        self.step.lock().events.clone().into()
    }

    pub fn guest_log(&self) -> String {
        self.step.lock().log.clone()
    }

    fn answer(&self, request: &Outgoing) -> Result<davit_model::Result<Incoming>> {
        let mut step = self.step.lock();
        step.requests += 1;
        let Some((line, exchange)) = step.expected.pop_front() else {
            let body: String = String::from_utf8_lossy(&request.body).chars().take(SHOWN_CHARACTERS).collect();
            let target = &request.url[Position::BeforePath..];
            bail!("request {} was not expected\n+ {} {target}\n  {body}", step.requests, request.method);
        };
        let title = format!("request {} (line {line})", step.requests);
        pattern::check(&title, &expectation(&exchange), &description(request))?;
        if let Some(failure) = &exchange.fail {
            return Ok(Err(shorthand::read(failure, &shorthand::Handles::default()).context(title)?));
        }

        let reply = exchange.reply;
        let status = reply.status.unwrap_or(if request.mode == Mode::Body { 200 } else { 101 });
        let headers = file::texts(&reply.headers).into_iter().map(|(name, it)| (name.to_lowercase(), it)).collect();
        let Some(turns) = reply.stream else {
            let body = reply.json.map(|json| json.to_string().into_bytes()).or(reply.body.map(|data| data.0));
            return Ok(Ok(Incoming::whole(status, headers, body.unwrap_or_default().into())));
        };
        let (body, backend) = Pipe::pair();
        self.converse(&mut step, title, turns, backend);
        Ok(Ok(Incoming { status, headers, body }))
    }

    fn answer_ssh(&self, request: &SshRequest) -> Result<davit_model::Result<Process>> {
        let mut step = self.step.lock();
        step.requests += 1;
        let Some((line, exchange)) = step.expected_ssh.pop_front() else {
            let shown: String = ssh::description(&request.action).to_string().chars().take(SHOWN_CHARACTERS).collect();
            bail!("request {} was not expected\n+ {shown}", step.requests);
        };
        let title = format!("request {} (line {line})", step.requests);
        let (expected, actual) = exchange.compare(request);
        pattern::check(&title, &expected, &actual)?;
        if let Some(failure) = &exchange.fail {
            return Ok(Err(shorthand::read(failure, &shorthand::Handles::default()).context(title)?));
        }
        let (process, stream) = exchange.answer();
        if let Some((turns, backend)) = stream {
            self.converse(&mut step, title, turns, backend);
        }
        Ok(Ok(process))
    }

    /// Lets the step fail with the complaint, and gives the guest something to return with.
    fn refuse<T>(&self, complaint: Error) -> davit_model::Result<T> {
        let _ = self.complain.send(complaint);
        Err(davit_model::Error::new(ErrorKind::Unavailable, "the scenario has no such request"))
    }

    fn converse(&self, step: &mut Progress, title: String, turns: Vec<Turn>, backend: Pipe) {
        let complain = self.complain.clone();
        step.conversations.spawn(async move {
            if let Err(complaint) = conversation::play_turns(turns, backend).await {
                let _ = complain.send(complaint.context(title));
            }
        });
    }
}

/// The pattern for a request's [`description`].
fn expectation(exchange: &Exchange) -> Value {
    let (method, target) = exchange.request.trim().split_once(' ').unwrap_or_default();
    let (place, query) = target.trim().split_once('?').unwrap_or((target.trim(), ""));
    // A plus sign in a scenario is a plus sign.
    let query = form_urlencoded::parse(query.replace('+', "%2B").as_bytes()).into_owned().collect::<Vec<_>>();
    let mut query = by_name(query);
    query.extend(exchange.query.iter().map(|(name, value)| (name.clone(), textual(value))));
    let headers: Scalars = exchange.headers.iter().map(|(name, value)| (name.to_lowercase(), textual(value))).collect();
    let parts = [
        ("method", Some(json!(method.to_uppercase()))),
        (if place.starts_with('/') { "path" } else { "url" }, Some(json!(decode(place)))),
        ("query", (!query.is_empty()).then(|| json!(query))),
        ("headers", (!headers.is_empty()).then(|| json!(headers))),
        ("endpoint", exchange.endpoint.as_ref().map(|endpoint| json!(endpoint))),
        ("json", exchange.json.clone()),
        ("body", exchange.body.clone()),
    ];
    parts.into_iter().filter_map(|(name, part)| Some((name, part?))).collect()
}

fn description(request: &Outgoing) -> Value {
    json!({
        "method": request.method,
        "path": decode(request.url.path()),
        "url": decode(&request.url[..Position::AfterPath]),
        "query": by_name(request.url.query_pairs().into_owned()),
        "headers": by_name(request.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone()))),
        "endpoint": request.endpoint,
        "json": serde_json::from_slice::<Value>(&request.body).ok(),
        "body": String::from_utf8_lossy(&request.body),
    })
}

/// A name that repeats has a list of values.
fn by_name(pairs: impl IntoIterator<Item = (String, String)>) -> Scalars {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in pairs {
        lists.entry(name).or_default().push(value);
    }
    lists.into_iter().map(|(name, all)| (name, if let [one] = &all[..] { json!(one) } else { json!(all) })).collect()
}

fn textual(pattern: &Value) -> Value {
    if pattern.is_number() || pattern.is_boolean() { pattern.to_string().into() } else { pattern.clone() }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[async_trait]
impl Responder for Expectations {
    async fn respond(&self, request: Outgoing, _: u64) -> davit_model::Result<Incoming> {
        self.answer(&request).unwrap_or_else(|complaint| self.refuse(complaint))
    }

    async fn perform(&self, request: SshRequest, _: u64) -> davit_model::Result<Process> {
        self.answer_ssh(&request).unwrap_or_else(|complaint| self.refuse(complaint))
    }

    fn event(&self, event: PodEvent<'_>) {
        self.step.lock().events.push(json!(event));
    }

    fn log(&self, level: Level, message: &str) {
        self.step.lock().log += &format!("\nthe guest logged, as {level:?}: {message}");
    }
}
