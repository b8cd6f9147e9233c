//! `$(VAR)` expansion.

use std::collections::BTreeMap;

use davit_model::{EnvValue, EnvVar};
use k8s_openapi::api::core::v1::Container;

/// Variables that refer to each other can double in size at each step. Linux starts no process with more than this.
const MOST_EXPANDED_BYTES: usize = 4 << 20;
/// Every probe of every container is expanded for each call, and a probe's command has no need of more.
const MOST_EXPANDED_PROBE_BYTES: usize = 32 << 10;

pub(super) struct Environment {
    variables: BTreeMap<String, EnvValue>,
    /// How much more text expansion may produce.
    room: usize,
}

impl Default for Environment {
    fn default() -> Self {
        Self { variables: BTreeMap::new(), room: MOST_EXPANDED_BYTES }
    }
}

impl Environment {
    pub fn set(&mut self, name: String, value: EnvValue) {
        self.variables.insert(name, value);
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        match self.variables.get(name)? {
            EnvValue::Plain(text) | EnvValue::Secret(text) => Some(text),
            EnvValue::PodIp => None,
        }
    }

    /// Replaces `$(VAR)` once, and `$$` with `$`. Unknown and unclosed references stay as written, and are listed in
    /// `unset` along with those that are empty.
    pub fn expand(&mut self, text: &str, unset: &mut Vec<String>) -> Result<EnvValue, String> {
        let (mut output, mut secret, mut rest) = (String::new(), false, text);
        let mut closable = true;
        while let Some((before, after)) = rest.split_once('$') {
            output.push_str(before);
            let reference = after.strip_prefix('(').filter(|_| closable).map(|inside| inside.split_once(')'));
            closable &= !matches!(reference, Some(None));
            let Some((name, tail)) = reference.flatten() else {
                output.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            secret |= matches!(self.variables.get(name), Some(EnvValue::Secret(_)));
            let value = self.text(name);
            unset.extend(value.is_none_or(str::is_empty).then(|| name.to_owned()));
            let added = value.map_or(0, str::len);
            output.push_str(value.unwrap_or(&format!("$({name})")));
            self.room = self
                .room
                .checked_sub(added)
                .ok_or("$(VAR) references expand to more than 4 MiB; use a volume instead")?;
            rest = tail;
        }
        output.push_str(rest);
        Ok(if secret { EnvValue::Secret(output) } else { EnvValue::Plain(output) })
    }

    pub fn expand_text(&mut self, text: &str, unset: &mut Vec<String>) -> Result<String, String> {
        match self.expand(text, unset)? {
            EnvValue::Plain(text) | EnvValue::Secret(text) => Ok(text),
            EnvValue::PodIp => Ok(text.to_owned()),
        }
    }

    pub fn expand_all(&mut self, words: Option<&Vec<String>>) -> Result<Vec<String>, String> {
        words.into_iter().flatten().map(|word| self.expand_text(word, &mut Vec::new())).collect()
    }

    pub fn into_list(self) -> Vec<EnvVar> {
        self.variables.into_iter().map(|(name, value)| EnvVar { name, value }).collect()
    }
}

/// An exec probe's command sees only the container's literal variables.
pub(super) fn expand_literals(container: &Container, command: Option<&Vec<String>>) -> Vec<String> {
    let mut env = Environment { room: MOST_EXPANDED_PROBE_BYTES, ..Environment::default() };
    for variable in container.env.iter().flatten() {
        env.set(variable.name.clone(), EnvValue::Plain(variable.value.clone().unwrap_or_default()));
    }
    env.expand_all(command).unwrap_or_else(|_| command.cloned().unwrap_or_default())
}
