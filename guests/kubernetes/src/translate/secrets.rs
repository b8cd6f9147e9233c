//! Resolved variables, files and pull credentials, carried over in Secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davit_sdk::*;
use serde_json::{Map, Value, json};

use crate::marks::{Marks, claim_name, digest};

pub fn secret<'a>(marks: &Marks, name: &str, data: impl IntoIterator<Item = (String, &'a [u8])>) -> Value {
    let data: Map<_, _> = data.into_iter().map(|(key, bytes)| (key, STANDARD.encode(bytes).into())).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": marks.metadata(name), "data": data})
}

pub fn env(marks: &Marks, container: &Container, original: &Value) -> (Vec<Value>, Option<Value>) {
    let secret_name = marks.secret_name("env", &container.name);
    let written = |name: &str| original["env"].as_array()?.iter().rfind(|entry| entry["name"] == name);
    let (mut env, mut data, mut late) = (Vec::new(), Vec::new(), Vec::new());
    // Variables whose values only the remote kubelet knows: the pod's IP, and its real requests and limits.
    let mut deferred: Vec<&str> = Vec::new();
    for EnvVar { name, value } in &container.env {
        let template = written(name).and_then(|entry| entry["value"].as_str());
        if let Some(template) =
            template.filter(|text| deferred.iter().any(|other| text.contains(&format!("$({other})"))))
        {
            deferred.push(name);
            late.push(json!({"name": name, "value": template}));
            continue;
        }
        if let Some(entry) = written(name).filter(|entry| entry["valueFrom"]["resourceFieldRef"].is_object()) {
            deferred.push(name);
            env.push(entry.clone());
            continue;
        }
        env.push(match value {
            // Already expanded, so it must not be expanded again.
            EnvValue::Plain(text) => json!({"name": name, "value": text.replace('$', "$$")}),
            EnvValue::Secret(text) => {
                data.push((key(name), text.as_bytes()));
                json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name, "key": key(name)}}})
            }
            EnvValue::PodIp => {
                deferred.push(name);
                let plural = written(name).is_some_and(|entry| entry["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIPs");
                json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": if plural { "status.podIPs" } else { "status.podIP" }}}})
            }
        });
    }
    env.extend(late);
    (env, (!data.is_empty()).then(|| secret(marks, &secret_name, data)))
}

pub fn volume(marks: &Marks, volume: &Volume, original: Option<&Value>) -> Result<(Value, Option<Value>)> {
    if let Some(provisioned) = volume.provisioned() {
        let claim = json!({"claimName": claim_name(&provisioned.name), "readOnly": provisioned.read_only});
        return Ok((json!({"name": volume.name, "persistentVolumeClaim": claim}), None));
    }
    match (&volume.source, original) {
        (VolumeSource::Files(files), _) => {
            let secret = files_secret(marks, &volume.name, files);
            let mut sources = original.and_then(Value::as_object).into_iter().flat_map(Map::values);
            let default_mode = sources.find_map(|source| source["defaultMode"].as_u64()?.try_into().ok());
            Ok((files_volume(&volume.name, &secret, files, default_mode.unwrap_or(0o644)), Some(secret)))
        }
        (VolumeSource::EmptyDir(_) | VolumeSource::HostPath(_), Some(original)) => Ok((original.clone(), None)),
        _ => Err(Error::unsupported(format!("volume {} cannot be carried to another cluster", volume.name))),
    }
}

pub fn files_secret(marks: &Marks, volume: &str, files: &[File]) -> Value {
    secret(marks, &marks.secret_name("files", volume), files.iter().map(|file| (key(&file.path), &file.content[..])))
}

/// Lists the files only where their paths or modes need it, since a list would hide keys that are added later.
pub fn files_volume(name: &str, secret: &Value, files: &[File], default_mode: u32) -> Value {
    // A Secret's files belong to root, so one that was meant for the pod's user must be readable by its
    // `fsGroup`, or failing that by all.
    let mode = |file: &File| if file.uid == 0 || file.gid != 0 { file.mode } else { file.mode | 0o044 };
    let default_mode = files.first().map_or(default_mode, mode);
    let mut source = json!({"secretName": secret["metadata"]["name"], "defaultMode": default_mode});
    if files.iter().any(|file| key(&file.path) != file.path || mode(file) != default_mode) {
        source["items"] =
            files.iter().map(|file| json!({"key": key(&file.path), "path": file.path, "mode": mode(file)})).collect();
        source["optional"] = true.into();
    }
    json!({"name": name, "secret": source})
}

/// The name itself, if a Secret's key may be that.
fn key(name: &str) -> String {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_valid = name.len() <= 253 && name != "." && !name.starts_with("..") && name.bytes().all(allowed);
    if is_valid { name.into() } else { digest(&[name]) }
}

/// One for each credential, because a Secret holds only one for a registry and the kubelet should try them all.
pub fn pull_secrets(marks: &Marks, workload: &Workload) -> Vec<Value> {
    let mut credentials = Vec::new();
    for credential in workload.containers.iter().flat_map(|container| &container.credentials) {
        if !credentials.contains(&credential) {
            credentials.push(credential);
        }
    }
    let pull_secret = |(index, credential): (usize, &RegistryCredential)| {
        let entry = json!({"username": credential.username, "password": credential.password});
        let config = json!({"auths": {&credential.server: entry}}).to_string();
        let name = marks.secret_name("pull", &index.to_string());
        let mut secret = secret(marks, &name, [(".dockerconfigjson".into(), config.as_bytes())]);
        secret["type"] = "kubernetes.io/dockerconfigjson".into();
        secret
    };
    credentials.into_iter().enumerate().map(pull_secret).collect()
}
