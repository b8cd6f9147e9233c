//! A container's environment.

use davit_lifecycle::{ObjectKind, PodExt};
use davit_model::EnvValue;
use k8s_openapi::api::core::v1::{Container, EnvVarSource};

use super::expansion::Environment;
use super::pod_inputs::Inputs;

impl Inputs {
    pub(super) fn environment(&self, container: &Container) -> Result<Environment, String> {
        let mut env = Environment::default();
        for (name, text) in &self.fetched.service_variables {
            self.set(&mut env, name.clone(), EnvValue::Plain(text.clone()))?;
        }
        for source in container.env_from.iter().flatten() {
            let map = source.config_map_ref.as_ref().map(|map| (ObjectKind::ConfigMap, &map.name, map.optional));
            let secret = source.secret_ref.as_ref().map(|secret| (ObjectKind::Secret, &secret.name, secret.optional));
            let Some((kind, name, optional)) = map.or(secret) else { continue };
            for (key, bytes) in self.fetched.object(kind, name, optional)?.into_iter().flat_map(|object| &object.data) {
                let name = format!("{}{key}", source.prefix.as_deref().unwrap_or_default());
                let value = value_of(kind, &name, bytes)?;
                self.set(&mut env, name, value)?;
            }
        }
        for variable in container.env.iter().flatten() {
            let value = match (variable.value.as_deref().filter(|text| !text.is_empty()), &variable.value_from) {
                (None, Some(source)) => self.value_from(container, &variable.name, source)?,
                (text, _) => Some(env.expand(text.unwrap_or_default(), &mut Vec::new())?),
            };
            if let Some(value) = value {
                self.set(&mut env, variable.name.clone(), value)?;
            }
        }
        Ok(env)
    }

    fn set(&self, env: &mut Environment, name: String, value: EnvValue) -> Result<(), String> {
        let length = match &value {
            EnvValue::Plain(text) | EnvValue::Secret(text) => text.len(),
            EnvValue::PodIp => 0,
        };
        self.budget.charge(name.len() + length)?;
        env.set(name, value);
        Ok(())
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
        let map =
            source.config_map_key_ref.as_ref().map(|map| (ObjectKind::ConfigMap, &map.name, &map.key, map.optional));
        let secret = source
            .secret_key_ref
            .as_ref()
            .map(|secret| (ObjectKind::Secret, &secret.name, &secret.key, secret.optional));
        let (kind, name, key, optional) =
            map.or(secret).ok_or_else(|| format!("env {variable} has a valueFrom that this node does not support"))?;
        match self.fetched.object(kind, name, optional)?.and_then(|object| object.data.get(key)) {
            Some(bytes) => value_of(kind, variable, bytes).map(Some),
            None if optional == Some(true) => Ok(None),
            None => Err(format!("couldn't find key {key} in {kind:?} {}/{name}", self.pod.pod_namespace())),
        }
    }
}

fn value_of(kind: ObjectKind, variable: &str, bytes: &[u8]) -> Result<EnvValue, String> {
    let text = String::from_utf8(bytes.to_vec()).map_err(|_| {
        format!("the value of env {variable} is not UTF-8 text; mount the {kind:?} as a volume instead")
    })?;
    Ok(if kind == ObjectKind::Secret { EnvValue::Secret(text) } else { EnvValue::Plain(text) })
}
