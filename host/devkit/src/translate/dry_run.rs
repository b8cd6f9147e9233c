//! A backend that is empty and accepts everything, and writes down what it is asked.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use davit_model::Pairs;
use davit_sandbox::{Incoming, Outgoing};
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

/// A reply for requests whose method and path fit `request`, in which `*` stands for any text.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    request: String,
    status: Option<u16>,
    #[serde(default)]
    json: Value,
}

#[derive(Default)]
pub struct DryRun {
    answers: Vec<Answer>,
    /// The objects that were PUT, by path, each named after its path as a server would name it.
    stored: Mutex<BTreeMap<String, Bytes>>,
    transcript: Mutex<String>,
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

    fn write_down(&self, request: &Outgoing) {
        let on_socket = request.url.host_str() == Some("localhost") && request.url.port().is_none();
        let target = if on_socket { &request.url[Position::BeforePath..] } else { request.url.as_str() };
        let mut lines = vec![format!("{} {target}", request.method)];
        for (name, value) in &request.headers {
            lines.push(format!("{name}: {}", if is_sensitive(name) { "[masked]" } else { value }));
        }
        match (serde_json::from_slice::<Value>(&request.body), str::from_utf8(&request.body)) {
            (Ok(json), _) => lines.push(format!("{json:#}")),
            (_, Ok("")) => {}
            (_, Ok(text)) if !text.contains('\0') => lines.push(text.into()),
            _ => lines.push(format!("[{} bytes]", request.body.len())),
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
                self.stored.lock().get(request.url.path()).map_or((404, Bytes::new()), |body| (200, body.clone()))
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
