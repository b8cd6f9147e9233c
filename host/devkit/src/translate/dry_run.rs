//! A backend that is empty and accepts everything, and writes down what it is asked.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use davit_model::{Pairs, text};
use davit_sandbox::{Incoming, Outgoing, SshRequest};
use davit_ssh::{Action, Exit, Process, readable};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use url::Position;
use wasmparser::{Parser, Payload};

use crate::fake::{PodEvent, Responder};
use crate::redact::is_sensitive;

const SECTION: &str = "davit:answers";

/// What the host's kinds of credential would tell.
const FACTS: [(&str, &str); 7] = [
    ("server", "https://cluster.example"),
    ("namespace", "default"),
    ("arm", "https://management.azure.com"),
    ("subscription", "SUBSCRIPTION"),
    ("resource-group", "GROUP"),
    ("region", "REGION"),
    ("batch-suffix", "batch.azure.com"),
];

/// A reply for requests whose method and path fit `request`, in which `*` stands for any text. Over SSH, that is
/// `RUN` or `SPAWN` and a command, or `READ` and a path.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Answer {
    request: String,
    status: Option<u16>,
    #[serde(default)]
    json: Value,
    #[serde(default)]
    stdout: String,
    #[serde(default)]
    exit_code: i32,
}

#[derive(Default)]
pub struct DryRun {
    answers: Vec<Answer>,
    /// By path, the files that were written and the objects that were PUT, each named as a server would name it.
    stored: Mutex<BTreeMap<String, Bytes>>,
    transcript: Mutex<String>,
    /// Says how to answer the last request, if it was a read that got nothing.
    hint: Mutex<Option<String>>,
}

pub fn answers(text: &str) -> Result<Vec<Answer>> {
    serde_saphyr::from_str(text).map_err(|error| anyhow!("{error}"))
}

/// The answers that a component carries, for the requests whose replies it must read to go on.
pub fn embedded(component: &[u8]) -> Result<Vec<Answer>> {
    let section = Parser::new(0).parse_all(component).flatten().find_map(|payload| match payload {
        Payload::CustomSection(section) if section.name() == SECTION => Some(section.data()),
        _ => None,
    });
    section.map_or(Ok(Vec::new()), |text| answers(&String::from_utf8_lossy(text)))
}

fn fits(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back());
    let Some(rest) = text.strip_prefix(first) else { return false };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| last.map_or(rest.is_empty(), |last| rest.ends_with(last)))
}

impl DryRun {
    pub fn new(answers: Vec<Answer>) -> Self {
        Self { answers, ..Self::default() }
    }

    pub fn note(&self, remark: impl std::fmt::Display) {
        let _ = writeln!(self.transcript.lock(), "# {remark}");
    }

    pub fn take_transcript(&self) -> String {
        std::mem::take(&mut self.transcript.lock())
    }

    /// The likely reason why the provider stopped.
    pub fn take_hint(&self) -> Option<String> {
        self.hint.lock().take()
    }

    /// `outcome` is what the request got for want of an answer, and `reply` the key with which to give one.
    fn suspect(&self, request: &str, outcome: &str, reply: &str) {
        let request = Value::from(text::line(request, 200));
        *self.hint.lock() = Some(format!(
            "Hint: a dry run's backend is empty, so the last request {outcome}. If the provider needs a reply to it, \
             pass --answers a file with `- {{request: {request}, {reply}: …}}`"
        ));
    }

    fn write_down(&self, request: &Outgoing) {
        let on_socket = request.url.host_str() == Some("localhost") && request.url.port().is_none();
        let target = if on_socket { &request.url[Position::BeforePath..] } else { request.url.as_str() };
        let mut lines = vec![format!("{} {target}", request.method)];
        for (name, value) in &request.headers {
            lines.push(format!("{name}: {}", if is_sensitive(name) { "[masked]" } else { value }));
        }
        self.write_lines(lines, &request.body);
    }

    fn write_lines(&self, mut lines: Vec<String>, body: &[u8]) {
        self.take_hint();
        match (serde_json::from_slice::<Value>(body), str::from_utf8(body)) {
            (Ok(json), _) => lines.push(format!("{json:#}")),
            (_, Ok("")) => {}
            (_, Ok(text)) if !text.contains('\0') => lines.push(text.into()),
            _ => lines.push(format!("[{} bytes]", body.len())),
        }
        let _ = writeln!(self.transcript.lock(), "{}\n", lines.join("\n"));
    }
}

#[async_trait]
impl Responder for DryRun {
    async fn respond(&self, request: Outgoing, _: u64) -> davit_model::Result<Incoming> {
        self.write_down(&request);
        let line = format!("{} {}", request.method, request.url.path());
        let (status, body) = match self.answers.iter().find(|answer| fits(&answer.request, &line)) {
            Some(answer) => (answer.status.unwrap_or(200), answer.json.to_string().into()),
            None if matches!(request.method.as_str(), "GET" | "HEAD") => {
                let stored = self.stored.lock().get(request.url.path()).cloned();
                if stored.is_none() {
                    self.suspect(&line, "got a 404", "json");
                }
                stored.map_or((404, Bytes::new()), |body| (200, body))
            }
            None => {
                if let ("PUT", Ok(Value::Object(mut object))) =
                    (&*request.method, serde_json::from_slice(&request.body))
                {
                    let path = request.url.path();
                    object.entry("name").or_insert(path.rsplit('/').next().into());
                    self.stored.lock().insert(path.into(), Value::from(object).to_string().into());
                }
                (201, request.body)
            }
        };
        Ok(Incoming::whole(status, Pairs::new(), body))
    }

    async fn perform(&self, request: SshRequest, _: u64) -> davit_model::Result<Process> {
        let (line, body) = match &request.action {
            Action::Run { words, input } => (format!("RUN {}", readable(words)), input.clone()),
            Action::Spawn { words, .. } => (format!("SPAWN {}", readable(words)), Bytes::new()),
            Action::WriteFile { path, mode, content } => (format!("WRITE {path} (mode {mode:04o})"), content.clone()),
            Action::ReadFile { path } => (format!("READ {path}"), Bytes::new()),
        };
        self.write_lines(vec![line.clone()], &body);
        let (stdout, code) = match (self.answers.iter().find(|answer| fits(&answer.request, &line)), request.action) {
            (_, Action::WriteFile { path, content, .. }) => {
                self.stored.lock().insert(path, content);
                (Bytes::new(), 0)
            }
            (Some(answer), _) => (answer.stdout.clone().into(), answer.exit_code),
            (None, Action::ReadFile { path }) => {
                let stored = self.stored.lock().get(&path).cloned();
                if stored.is_none() {
                    self.suspect(&line, "found no file", "stdout");
                }
                stored.map_or((Bytes::new(), 1), |content| (content, 0))
            }
            (None, _) => {
                let verb_and_program: Vec<_> = line.splitn(3, ' ').take(2).collect();
                self.suspect(&format!("{}*", verb_and_program.join(" ")), "printed nothing", "stdout");
                (Bytes::new(), 0)
            }
        };
        Ok(Process::ended(stdout, Exit::with_code(code)))
    }

    fn placeholder_facts(&self) -> Pairs {
        FACTS.map(|(name, value)| (name.into(), value.into())).into()
    }

    fn placeholder_file(&self, path: &str) -> Option<Bytes> {
        Some(format!("[the contents of {path}]").into())
    }

    fn event(&self, event: PodEvent<'_>) {
        self.note(format!("Event {}: {}", event.reason, event.message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, expected) in [("GET /a/b", true), ("GET /a", false), ("* /*/b", true), ("*/b*/b", false)] {
            assert_eq!(fits(pattern, "GET /a/b"), expected, "{pattern}");
        }
    }
}
