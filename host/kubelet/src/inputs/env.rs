//! A container's environment, and `$(VAR)` expansion.

use std::collections::BTreeMap;

use davit_lifecycle::PodExt;
use davit_model::{EnvValue, EnvVar};
use k8s_openapi::api::core::v1::{Container, EnvVarSource};

use super::Inputs;
use crate::sources::Kind;

/// Variables that refer to each other can double in size at each step. Linux starts no process with more than this.
const MOST_EXPANDED_BYTES: usize = 4 << 20;

pub(super) struct Environment {
    variables: BTreeMap<String, EnvValue>,
    /// How much more text expansion may produce.
    room: usize,
}

impl Environment {
    fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        Self {
            variables: variables.map(|(name, text)| (name, EnvValue::Plain(text))).collect(),
            room: MOST_EXPANDED_BYTES,
        }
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
    let literals = container
        .env
        .iter()
        .flatten()
        .map(|variable| (variable.name.clone(), variable.value.clone().unwrap_or_default()));
    Environment::new(literals).expand_all(command).unwrap_or_else(|_| command.cloned().unwrap_or_default())
}

impl Inputs<'_> {
    pub(super) fn environment(&self, container: &Container) -> Result<Environment, String> {
        let mut env = Environment::new(self.fetched.service_variables.iter().cloned());
        for source in container.env_from.iter().flatten() {
            let map = source.config_map_ref.as_ref().map(|map| (Kind::ConfigMap, &map.name, map.optional));
            let secret = source.secret_ref.as_ref().map(|secret| (Kind::Secret, &secret.name, secret.optional));
            let Some((kind, name, optional)) = map.or(secret) else { continue };
            for (key, bytes) in self.fetched.object(kind, name, optional)?.into_iter().flat_map(|object| &object.data) {
                let name = format!("{}{key}", source.prefix.as_deref().unwrap_or_default());
                let value = value_of(kind, &name, bytes)?;
                env.variables.insert(name, value);
            }
        }
        for variable in container.env.iter().flatten() {
            let value = match (variable.value.as_deref().filter(|text| !text.is_empty()), &variable.value_from) {
                (None, Some(source)) => self.value_from(container, &variable.name, source)?,
                (text, _) => Some(env.expand(text.unwrap_or_default(), &mut Vec::new())?),
            };
            env.variables.extend(value.map(|value| (variable.name.clone(), value)));
        }
        Ok(env)
    }

    fn value_from(
        &self,
        container: &Container,
        variable: &str,
        source: &EnvVarSource,
    ) -> Result<Option<EnvValue>, String> {
        if let Some(field) = &source.field_ref {
            let deferred = self.pod_ips.is_none() && field.field_path.starts_with("status.podIP");
            return Ok(Some(if deferred { EnvValue::PodIp } else { EnvValue::Plain(self.field(&field.field_path)?) }));
        }
        if let Some(resource) = &source.resource_field_ref {
            return Ok(Some(EnvValue::Plain(self.resource(&container.name, resource)?)));
        }
        let map = source.config_map_key_ref.as_ref().map(|map| (Kind::ConfigMap, &map.name, &map.key, map.optional));
        let secret =
            source.secret_key_ref.as_ref().map(|secret| (Kind::Secret, &secret.name, &secret.key, secret.optional));
        let (kind, name, key, optional) =
            map.or(secret).ok_or_else(|| format!("env {variable} has a valueFrom that this node does not support"))?;
        match self.fetched.object(kind, name, optional)?.and_then(|object| object.data.get(key)) {
            Some(bytes) => value_of(kind, variable, bytes).map(Some),
            None if optional == Some(true) => Ok(None),
            None => Err(format!("couldn't find key {key} in {kind:?} {}/{name}", self.pod.pod_namespace())),
        }
    }
}

fn value_of(kind: Kind, variable: &str, bytes: &[u8]) -> Result<EnvValue, String> {
    let text = String::from_utf8(bytes.to_vec()).map_err(|_| {
        format!("the value of env {variable} is not UTF-8 text; mount the {kind:?} as a volume instead")
    })?;
    Ok(if kind == Kind::Secret { EnvValue::Secret(text) } else { EnvValue::Plain(text) })
}
