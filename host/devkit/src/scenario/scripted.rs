//! The backend, files and clock that a scenario scripts for a guest.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use davit_backend::Pipe;
use davit_model::{ErrorKind, Pairs};
use davit_sandbox::{Incoming, Level, Mode, Outgoing, Script};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use url::{Position, form_urlencoded};

use super::file::{self, Data, Exchange, Scalars, Scenario, Step};
use super::{conversation, pattern, shorthand};

/// How much of an unexpected request's body is shown.
const SHOWN_CHARACTERS: usize = 2000;

pub struct ScriptedBackend {
    facts: BTreeMap<String, Scalars>,
    files: BTreeMap<String, Data>,
    pods: BTreeMap<String, Value>,
    now: Mutex<u64>,
    step: Mutex<Progress>,
    complain: mpsc::UnboundedSender<Error>,
    complaints: tokio::sync::Mutex<mpsc::UnboundedReceiver<Error>>,
}

/// What is left of the present step, and what has happened in it.
#[derive(Default)]
struct Progress {
    /// Each with its line in the file.
    expected: VecDeque<(u64, Exchange)>,
    requests: usize,
    conversations: JoinSet<()>,
    events: Vec<Value>,
    log: String,
}

impl ScriptedBackend {
    pub fn new(scenario: &Scenario) -> Self {
        let (complain, complaints) = mpsc::unbounded_channel();
        Self {
            facts: scenario.facts.clone(),
            files: scenario.files.clone(),
            pods: scenario.pods.clone(),
            now: Mutex::new(scenario.now.as_nanosecond().try_into().unwrap_or_default()),
            step: Mutex::default(),
            complain,
            complaints: complaints.into(),
        }
    }

    pub fn set_clock(&self, now: jiff::Timestamp) {
        *self.now.lock() = now.as_nanosecond().try_into().unwrap_or_default();
    }

    pub fn begin(&self, step: &Step) {
        self.advance(step.advance.unwrap_or_default().unsigned_abs());
        let expected = step.http.iter().map(|exchange| (exchange.referenced.line(), exchange.value.clone())).collect();
        *self.step.lock() = Progress { expected, ..Progress::default() };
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
        let ((body, backend), complain) = (Pipe::pair(), self.complain.clone());
        step.conversations.spawn(async move {
            if let Err(complaint) = conversation::play_turns(turns, backend).await {
                let _ = complain.send(complaint.context(title));
            }
        });
        Ok(Ok(Incoming { status, headers, body }))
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
impl Script for ScriptedBackend {
    async fn exchange(&self, request: Outgoing) -> davit_model::Result<Incoming> {
        self.answer(&request).unwrap_or_else(|complaint| {
            let _ = self.complain.send(complaint);
            Err(davit_model::Error::new(ErrorKind::Unavailable, "the scenario has no such request"))
        })
    }

    fn facts(&self, endpoint: &str) -> Pairs {
        self.facts.get(endpoint).map(file::texts).unwrap_or_default()
    }

    fn file(&self, path: &str) -> Option<Bytes> {
        self.files.get(path).map(|data| data.0.clone().into())
    }

    fn pod_json(&self, uid: &str) -> Option<String> {
        self.pods.get(uid).map(shorthand::text)
    }

    fn now(&self) -> u64 {
        *self.now.lock()
    }

    fn advance(&self, by: Duration) {
        let mut now = self.now.lock();
        *now = now.saturating_add(by.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    fn event(&self, uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str) {
        let event =
            json!({ "uid": uid, "container": container, "warning": warning, "reason": reason, "message": message });
        self.step.lock().events.push(event);
    }

    fn log(&self, level: Level, message: &str) {
        self.step.lock().log += &format!("\nthe guest logged, as {level:?}: {message}");
    }
}
