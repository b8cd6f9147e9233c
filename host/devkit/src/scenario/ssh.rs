//! A scenario's `ssh:` exchanges: how a request is described, matched and answered.

use davit_backend::Pipe;
use davit_model::{Error, ErrorKind};
use davit_sandbox::SshRequest;
use davit_ssh::{Action, Ending, Exit, Process, readable};
use serde_json::{Value, json};

use super::file::{SshExchange, SshReply, Turn};
use super::shorthand;

/// The key that names an action in a scenario.
fn verb(action: &Action) -> &'static str {
    match action {
        Action::Run { .. } => "run",
        Action::Spawn { .. } => "spawn",
        Action::WriteFile { .. } => "write-file",
        Action::ReadFile { .. } => "read-file",
    }
}

/// A request in full, with the keys of an exchange.
pub fn description(action: &Action) -> Value {
    let (verb, text) = (verb(action), String::from_utf8_lossy);
    match action {
        Action::Run { words, input } => json!({ verb: words, "input": text(input) }),
        Action::Spawn { words, .. } => json!({ verb: words }),
        Action::WriteFile { path, mode, content } => {
            json!({ verb: path, "mode": format!("{mode:04o}"), "content": text(content) })
        }
        Action::ReadFile { path } => json!({ verb: path }),
    }
}

impl SshExchange {
    pub fn title(&self) -> String {
        self.subjects().map(|(verb, subject)| format!("{verb} {}", shorthand::text(subject))).collect()
    }

    /// The pattern, and the value that it must match. A list stands for a command's words, and anything else for the
    /// words joined into a line.
    pub fn compare(&self, request: &SshRequest) -> (Value, Value) {
        let mut pattern: Value = self.subjects().map(|(verb, subject)| (verb, subject.clone())).collect();
        let (mut actual, verb) = (description(&request.action), verb(&request.action));
        if pattern.get(verb).is_none() {
            return (self.title().into(), format!("{verb} {}", shorthand::text(&actual[verb])).into());
        }
        if let Action::Run { words, .. } | Action::Spawn { words, .. } = &request.action {
            match pattern[verb].as_array_mut() {
                Some(patterns) => {
                    for word in patterns.iter_mut().filter(|word| word.is_number() || word.is_boolean()) {
                        *word = word.to_string().into();
                    }
                }
                None => actual[verb] = readable(words).into(),
            }
        }
        actual["endpoint"] = request.endpoint.as_str().into();
        let parts = [
            ("endpoint", self.endpoint.clone().map(Value::from)),
            ("mode", self.mode.as_ref().map(|mode| format!("{:0>4}", mode.trim_start_matches("0o")).into())),
            ("input", self.input.clone()),
            ("content", self.content.clone()),
        ];
        for (name, part) in parts.into_iter().filter_map(|(name, part)| Some((name, part?))) {
            pattern[name] = part;
        }
        (pattern, actual)
    }

    /// The process, and for a stream the turns to play at the pipe's other end.
    pub fn answer(self) -> (Process, Option<(Vec<Turn>, Pipe)>) {
        let SshReply { exit_code, stdout, stderr, stream, content } = self.reply;
        let code = if self.read_file.is_some() && content.is_none() { Some(1) } else { exit_code };
        let exit = Exit { code, stderr: stderr.0 };
        let Some(turns) = stream else {
            return (Process::ended(stdout.or(content).unwrap_or_default().0.into(), exit), None);
        };
        let broken = turns.iter().find_map(|turn| match turn {
            Turn::Break(reason) => Some(Error::new(ErrorKind::UnknownOutcome, reason)),
            _ => None,
        });
        let (pipe, backend) = Pipe::pair();
        let ending = Ending::new(std::future::ready(broken.map_or(Ok(exit), Err)));
        (Process { pipe, ending }, Some((turns, backend)))
    }
}
