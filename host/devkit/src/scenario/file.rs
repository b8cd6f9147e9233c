//! Scenario files. `docs/scenarios.md` is their manual.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use davit_config::files;
use jiff::{SignedDuration, Timestamp};
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::shorthand;
use crate::defaults::{CLUSTER, NODE, START};

/// Names with values that are text, though YAML may have read them as numbers or booleans.
pub type Scalars = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub name: Option<String>,
    pub settings: Scalars,
    pub cluster: String,
    pub node: String,
    pub now: Timestamp,
    pub facts: BTreeMap<String, Scalars>,
    pub files: BTreeMap<String, Data>,
    pub pods: BTreeMap<String, Value>,
    #[serde(rename = "pod-ranges")]
    pub pod_ranges: Option<Vec<String>>,
    #[serde(rename = "define")]
    _anchors: IgnoredAny,
    pub steps: Vec<Spanned<Step>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub advance: Option<SignedDuration>,
    pub call: Option<String>,
    pub with: Value,
    pub http: Vec<Spanned<Exchange>>,
    pub ssh: Vec<Spanned<SshExchange>>,
    #[serde(deserialize_with = "present")]
    pub result: Option<Value>,
    pub error: Option<Value>,
    pub output: Option<Value>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    pub request: String,
    pub endpoint: Option<String>,
    #[serde(default)]
    pub query: Scalars,
    #[serde(default)]
    pub headers: Scalars,
    pub json: Option<Value>,
    pub body: Option<Value>,
    #[serde(default)]
    pub reply: Reply,
    pub fail: Option<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub status: Option<u16>,
    pub headers: Scalars,
    #[serde(deserialize_with = "present")]
    pub json: Option<Value>,
    pub body: Option<Data>,
    pub stream: Option<Vec<Turn>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SshExchange {
    pub run: Option<Value>,
    pub spawn: Option<Value>,
    pub write_file: Option<Value>,
    pub read_file: Option<Value>,
    pub endpoint: Option<String>,
    pub input: Option<Value>,
    pub content: Option<Value>,
    pub mode: Option<String>,
    pub reply: SshReply,
    pub fail: Option<Value>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SshReply {
    pub exit_code: Option<i32>,
    pub stdout: Option<Data>,
    pub stderr: Data,
    pub stream: Option<Vec<Turn>>,
    /// Of a file that is read; none if there is no such file.
    pub content: Option<Data>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Turn {
    Send(Data),
    SendText(String),
    Expect(Data),
    ExpectJson(Value),
    ExpectEnd,
    Hold,
    Break(String),
}

/// Bytes, written as text, `{hex: …}`, `{json: …}` or a list of those.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Data(pub Vec<u8>);

impl Default for Scenario {
    fn default() -> Self {
        Self {
            name: None,
            settings: Scalars::new(),
            cluster: CLUSTER.into(),
            node: NODE.into(),
            now: START,
            facts: BTreeMap::new(),
            files: BTreeMap::new(),
            pods: BTreeMap::new(),
            pod_ranges: None,
            _anchors: IgnoredAny,
            steps: Vec::new(),
        }
    }
}

impl Default for SshReply {
    fn default() -> Self {
        Self { exit_code: Some(0), stdout: None, stderr: Data::default(), stream: None, content: None }
    }
}

impl SshExchange {
    /// The keys that name an action, each with its pattern.
    pub fn subjects(&self) -> impl Iterator<Item = (&'static str, &Value)> {
        [("run", &self.run), ("spawn", &self.spawn), ("write-file", &self.write_file), ("read-file", &self.read_file)]
            .into_iter()
            .filter_map(|(verb, subject)| Some((verb, subject.as_ref()?)))
    }

    /// Refuses what would silently go unchecked or unused.
    fn check(&self) -> Result<()> {
        let reply = &self.reply;
        ensure!(
            self.subjects().count() == 1,
            "an ssh exchange has one of `run`, `spawn`, `write-file` and `read-file`"
        );
        ensure!(self.input.is_none() || self.run.is_some(), "only `run` has `input`");
        let writes = self.content.is_some() || self.mode.is_some();
        ensure!(!writes || self.write_file.is_some(), "only `write-file` has `content` and `mode`");
        ensure!(reply.content.is_none() || self.read_file.is_some(), "only the reply to `read-file` has `content`");
        ensure!(reply.stream.is_none() || self.spawn.is_some(), "only the reply to `spawn` has a `stream`");
        ensure!(reply.stream.is_none() || reply.stdout.is_none(), "a reply has `stdout` or a `stream`, not both");
        let is_of_command = reply.stdout.is_some() || !reply.stderr.0.is_empty() || reply.exit_code != Some(0);
        let is_command = self.run.is_some() || self.spawn.is_some();
        ensure!(!is_of_command || is_command, "only the reply to a command has `stdout`, `stderr` and `exit-code`");
        Ok(())
    }
}

impl Data {
    fn read(value: &Value) -> Result<Vec<u8>> {
        let only = value.as_object().filter(|map| map.len() == 1).and_then(|map| map.iter().next());
        match (value, only.map(|(key, inner)| (key.as_str(), inner))) {
            (Value::String(text), _) => Ok(text.clone().into_bytes()),
            (Value::Array(pieces), _) => Ok(pieces.iter().map(Self::read).collect::<Result<Vec<_>>>()?.concat()),
            (_, Some(("json", inner))) => Ok(inner.to_string().into_bytes()),
            (_, Some(("hex", Value::String(digits)))) => {
                Ok(hex::decode(digits.split_whitespace().collect::<String>())?)
            }
            _ => {
                Err(anyhow!("{value} is not bytes; write quoted text, {{hex: \"…\"}}, {{json: …}} or a list of those"))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&Value::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// Tells an explicit null from a key that was left out.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Scenario {
    /// Its settings as `--set` takes them.
    pub fn settings_as_flags(&self) -> Vec<String> {
        texts(&self.settings).into_iter().map(|(key, value)| format!("{key}={value}")).collect()
    }
}

pub fn texts(scalars: &Scalars) -> Vec<(String, String)> {
    scalars.iter().map(|(name, value)| (name.clone(), shorthand::text(value))).collect()
}

pub fn load(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Scenario)>> {
    let mut scenarios = Vec::new();
    for path in paths {
        let found = if path.is_dir() { search(path)? } else { vec![path.clone()] };
        ensure!(!found.is_empty(), "{} holds no .yaml or .yml file", path.display());
        for file in found {
            let parsed = parse(&files::read_text(&file)?).with_context(|| file.display().to_string())?;
            scenarios.extend(parsed.into_iter().map(|scenario| (file.clone(), scenario)));
        }
    }
    Ok(scenarios)
}

fn search(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            found.extend(search(&path)?);
        } else if path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
        {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

pub(super) fn parse(text: &str) -> Result<Vec<Scenario>> {
    // Otherwise `y`, `no` and `on` would not be text.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // A recording of the whole contract is larger than the default allows.
        budget: serde_saphyr::budget! { max_nodes: 4_000_000, max_events: 8_000_000 },
    };
    let scenarios: Vec<Scenario> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| anyhow!("{error}"))?;
    ensure!(!scenarios.is_empty(), "it holds no scenario");
    for scenario in &scenarios {
        ensure!(scenario.steps.iter().any(|step| step.value.call.is_some()), "a scenario needs a step with a `call`");
        for step in &scenario.steps {
            check(&step.value).with_context(|| format!("line {}", step.referenced.line()))?;
        }
    }
    Ok(scenarios)
}

/// Refuses expectations that would silently go unchecked.
fn check(step: &Step) -> Result<()> {
    let exchanges = step.http.len() + step.ssh.len();
    let expects = exchanges > 0 || step.result.is_some() || step.error.is_some() || step.output.is_some();
    ensure!(step.call.is_some() || step.advance.is_some() && !expects, "a step needs a `call`, or else only `advance`");
    ensure!(step.result.is_none() || step.error.is_none(), "a step has a `result` or an `error`, not both");
    ensure!(!step.advance.is_some_and(|by| by.is_negative()), "the clock cannot go back");
    for Spanned { value: Exchange { request, reply, .. }, .. } in &step.http {
        ensure!(request.trim().contains(' '), "`{request}` lacks a method or a path; write it like `GET /path`");
        let bodies = [reply.json.is_some(), reply.body.is_some(), reply.stream.is_some()];
        ensure!(bodies.iter().filter(|given| **given).count() < 2, "a reply has one of `json`, `body` and `stream`");
    }
    step.ssh.iter().try_for_each(|exchange| exchange.value.check())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        format!("{:#}", parse(text).err().unwrap())
    }

    #[test]
    fn a_file_holds_several_scenarios_whatever_its_line_ends() {
        let text = "steps:\n- call: a\n  result: null\n---\nsteps:\n- advance: 1h 5m\n- call: b\n";
        for text in [text.to_owned(), text.replace('\n', "\r\n")] {
            let scenarios = parse(&text).unwrap();
            assert_eq!(scenarios[0].steps[0].value.result, Some(Value::Null));
            assert_eq!(scenarios[1].steps[0].value.advance, Some(SignedDuration::from_mins(65)));
            assert_eq!(scenarios[1].steps[1].referenced.line(), 7);
        }
    }

    #[test]
    fn mistakes_are_located() {
        let misspelt = refusal("steps:\n- call: a\n  reslut: 1\n");
        assert!(misspelt.contains("reslut") && misspelt.contains("line 3"), "{misspelt}");
        assert!(refusal("steps:\n- call: a\n- advance: 1s\n  result: 1\n").starts_with("line 3: a step needs"));
        assert_eq!(refusal("name: empty\n"), "a scenario needs a step with a `call`");
    }

    #[test]
    fn pieces_of_bytes_are_joined() {
        let data: Data = serde_saphyr::from_str(r#"[a, {hex: "00 ff"}, {json: [1]}]"#).unwrap();
        assert_eq!(data.0, b"a\0\xff[1]");
    }
}
