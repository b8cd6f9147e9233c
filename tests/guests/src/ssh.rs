//! Uses of the `ssh` import that a test asks for.

use davit_sdk::ssh::{self, Output, Process};
use davit_sdk::*;
use serde::Deserialize;
use serde_json::{Value, json};

/// Longer output is only described.
const SHOWN_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
pub struct Step {
    endpoint: String,
    #[serde(flatten)]
    action: Action,
    /// What to send, `times` over.
    #[serde(default)]
    data: String,
    times: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Run(Vec<String>),
    /// Sends the data while it reads, and waits for the end.
    Spawn(Vec<String>),
    /// Waits for the first output, and then keeps the command without reading until the call ends.
    Hold(Vec<String>),
    Write(String, u32),
    Read(String),
}

fn borrowed(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

impl Step {
    pub fn attempt(&self) -> Result<Value> {
        let (endpoint, data) = (&self.endpoint, self.data.repeat(self.times.unwrap_or(1)).into_bytes());
        Ok(match &self.action {
            Action::Run(words) => self.ended(ssh::run(endpoint, &borrowed(words), &data)?),
            Action::Spawn(words) => {
                let process = ssh::spawn(endpoint, &borrowed(words))?;
                let stdout = converse(&process, &data)?;
                self.ended(Output { stdout, ..process.finish()? })
            }
            Action::Hold(words) => {
                let process = ssh::spawn(endpoint, &borrowed(words))?;
                let held = process.pipe().read()?.is_some();
                std::mem::forget(process);
                json!({ "held": held })
            }
            Action::Write(path, mode) => ssh::write_file(endpoint, path, *mode, &data).map(|()| json!({}))?,
            Action::Read(path) => json!({ "content": ssh::read_file(endpoint, path)?.map(|it| self.shown(&it)) }),
        })
    }

    fn ended(&self, output: Output) -> Value {
        json!({ "code": output.exit_code, "stdout": self.shown(&output.stdout), "stderr": self.shown(&output.stderr) })
    }

    fn shown(&self, bytes: &[u8]) -> Value {
        if bytes.len() <= SHOWN_BYTES {
            return String::from_utf8_lossy(bytes).into();
        }
        let is_data = !self.data.is_empty() && bytes.chunks(self.data.len()).all(|it| it == self.data.as_bytes());
        json!({ "bytes": bytes.len(), "is_data": is_data })
    }
}

fn converse(process: &Process, data: &[u8]) -> Result<Vec<u8>> {
    let (pipe, mut pieces, mut stdout) = (process.pipe(), data.chunks(SHOWN_BYTES), Vec::new());
    let mut interests = vec![(pipe, Interest::Read), (pipe, Interest::Write)];
    loop {
        if wait(&interests, None) == Some(0) {
            let Some(piece) = pipe.read()? else { return Ok(stdout) };
            stdout.extend(piece);
        } else if let Some(piece) = pieces.next() {
            pipe.write(piece)?;
        } else {
            pipe.close_write();
            interests.pop();
        }
    }
}
