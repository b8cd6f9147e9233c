//! Uses of the imports that a test asks for, each answered with what the guest saw.

use davit_sdk::bindings::http::{self, Mode, Request};
use davit_sdk::*;
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Send(Http),
    /// Writes the body to the upgraded connection, half-closes it, and reads to the end.
    Raw(Http),
    /// Writes the body as text, and reads until the server closes.
    Websocket(Http),
    /// Counts the bytes of a streamed body.
    Count(Http),
    Facts(String),
    File(String),
    Settings,
    Ssh(crate::ssh::Step),
}

#[derive(Deserialize)]
pub struct Http {
    endpoint: String,
    method: String,
    target: String,
    headers: Pairs,
    body: String,
}

impl Http {
    fn request(&self) -> Request {
        Request { headers: self.headers.clone(), ..Request::new(&self.method, &self.endpoint, &self.target) }
    }

    fn converse(&self, mode: Mode) -> Result<Value> {
        let opened = http::open(&self.request(), mode)?;
        opened.body.write_text(&self.body)?;
        opened.body.close_write();
        Ok(json!({ "status": opened.status, "body": text(&opened.body.read_to_end(MAX_BYTES)?) }))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

impl Step {
    pub fn perform(&self) -> Value {
        self.attempt().unwrap_or_else(|error| {
            let kind = format!("{:?}", error.kind).replace("ErrorKind::", "");
            json!({ "error": kind, "message": error.message, "retry_after_ms": error.retry_after_ms })
        })
    }

    fn attempt(&self) -> Result<Value> {
        Ok(match self {
            Self::Send(step) => {
                let response = http::send(&step.request().body(step.body.as_str()))?;
                json!({ "status": response.status, "headers": response.headers, "body": text(&response.body) })
            }
            Self::Raw(step) => step.converse(Mode::Raw)?,
            Self::Websocket(step) => step.converse(Mode::Websocket)?,
            Self::Count(step) => {
                let (body, mut bytes) = (step.request().stream()?, 0);
                while let Some(data) = body.read()? {
                    bytes += data.iter().filter(|byte| **byte != 0).count();
                }
                json!({ "bytes": bytes })
            }
            Self::Facts(endpoint) => json!({ "facts": http::facts(endpoint)? }),
            Self::File(path) => {
                let content = host::open_file(path)?.map(|file| file.read_to_end(MAX_BYTES)).transpose()?;
                json!({ "body": content.as_deref().map(text) })
            }
            Self::Settings => json!({ "settings": host::settings() }),
            Self::Ssh(step) => step.attempt()?,
        })
    }
}
