//! Pods out of manifests as people keep them, filled in as an API server would, and with no secret left in them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, ensure};
use davit_kubelet::Offline;
use davit_lifecycle::claim_name;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Pod, Secret};
use serde_json::{Value, json};

use crate::defaults::START;

/// Where each kind that makes pods keeps their template.
const TEMPLATES: [&str; 3] = ["/spec/jobTemplate/spec/template", "/spec/template", "/template"];

/// Every object in YAML or JSON text, with lists flattened.
pub fn objects(text: &str) -> Result<Vec<Value>> {
    // Kubernetes reads YAML 1.1, in which `0644` is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, leading_zero_numbers_as_strings: false };
    let documents: Vec<Value> = match serde_json::Deserializer::from_str(text).into_iter().collect() {
        Ok(documents) => documents,
        Err(_) => serde_saphyr::from_multiple_with_options(text, options).map_err(|error| anyhow!("{error}"))?,
    };
    let flatten = |document: Value| document["items"].as_array().cloned().unwrap_or_else(|| vec![document]);
    Ok(documents.into_iter().flat_map(flatten).filter(|object| !object.is_null()).collect())
}

pub fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or("an object with no kind"), name(object))
}

fn name(object: &Value) -> &str {
    let metadata = &object["metadata"];
    metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or("unnamed").trim_end_matches('-')
}

fn namespace(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap_or("default")
}

/// The pod that an object is or would make, on `node`.
pub fn pod(object: &Value, uid: &str, node: &str) -> Result<Option<Pod>> {
    let template = TEMPLATES.iter().find_map(|pointer| object.pointer(pointer).filter(|it| it["spec"].is_object()));
    let Some(source) = Some(object).filter(|it| it["kind"] == "Pod").or(template) else { return Ok(None) };
    let metadata = json!({
        "name": name(object),
        "namespace": namespace(object),
        "uid": uid,
        "labels": source["metadata"]["labels"],
        "annotations": source["metadata"]["annotations"],
        "creationTimestamp": START,
    });
    let mut spec = source["spec"].clone();
    quote_quantities(&mut spec);
    let mut pod: Pod = serde_path_to_error::deserialize(json!({ "metadata": metadata, "spec": spec }))?;
    let spec = pod.spec.as_mut().filter(|spec| !spec.containers.is_empty()).context("it has no spec.containers")?;
    spec.node_name = Some(node.into());
    spec.restart_policy.get_or_insert_with(|| "Always".into());
    spec.dns_policy.get_or_insert_with(|| "ClusterFirst".into());
    spec.service_account_name.get_or_insert_with(|| "default".into());
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        ensure!(container.image.is_some(), "container {} has no image", container.name);
        container.termination_message_path.get_or_insert_with(|| "/dev/termination-log".into());
        if let Some(resources) = &mut container.resources {
            let asked = resources.requests.take().into_iter().flatten();
            resources.requests = Some(resources.limits.clone().into_iter().flatten().chain(asked).collect());
        }
    }
    Ok(Some(pod))
}

/// People write `cpu: 0.5`, where the API's types hold text.
fn quote_quantities(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                quote_quantities(item);
            }
        }
        Value::Object(fields) => {
            for (key, inner) in fields {
                let amounts: Vec<_> = match (key.as_str(), &mut *inner) {
                    ("limits" | "requests", Value::Object(amounts)) => amounts.values_mut().collect(),
                    ("sizeLimit" | "divisor", amount) => vec![amount],
                    _ => Vec::new(),
                };
                for amount in amounts.into_iter().filter(|amount| amount.is_number()) {
                    *amount = amount.to_string().into();
                }
                quote_quantities(inner);
            }
        }
        _ => {}
    }
}

/// The ConfigMaps, Secrets and volumes that a pod sees. Secrets are masked here, before the guest can encode them, and
/// what the manifests lack is made up from the keys that the pod names, with a note.
pub fn sources(objects: &[Value], pod: &Pod, note: impl Fn(String)) -> Result<Offline> {
    let mut wanted = BTreeMap::new();
    references(&json!(pod.spec), &mut wanted);
    let mut offline = Offline::default();
    for claim in pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|it| claim_name(pod, it)) {
        let Some(volume) = bound_volume(objects, pod, &claim) else { continue };
        references(&volume["spec"], &mut wanted);
        let mut spec = volume["spec"].clone();
        // It may be a bare number, and no provider is given it.
        spec["capacity"].take();
        let kept = json!({ "metadata": volume["metadata"], "spec": spec });
        offline.volumes.insert(claim, serde_path_to_error::deserialize(kept).with_context(|| title(volume))?);
    }
    for ((kind, wanted_name), keys) in wanted {
        let is_it = |it: &&Value| {
            it["kind"] == kind && name(it) == wanted_name && Some(namespace(it)) == pod.metadata.namespace.as_deref()
        };
        let placeholders: BTreeMap<_, _> =
            keys.iter().map(|key| (key, format!("[{kind} {wanted_name}/{key}]"))).collect();
        let made_up = json!({ "metadata": { "name": wanted_name }, "data": placeholders });
        let object = objects.iter().rfind(is_it).unwrap_or_else(|| {
            note(format!("The manifests lack {kind} {wanted_name}, so it is made up from the keys that the pod names"));
            &made_up
        });
        if kind == "Secret" {
            offline.secrets.push(masked(object));
        } else {
            let map = json!({ "metadata": { "name": wanted_name }, "data": object["data"], "binaryData": object["binaryData"] });
            offline.config_maps.push(serde_path_to_error::deserialize(map).with_context(|| title(object))?);
        }
    }
    Ok(offline)
}

/// The PersistentVolume that names the claim, or that the claim names.
fn bound_volume<'a>(objects: &'a [Value], pod: &Pod, claim: &str) -> Option<&'a Value> {
    let is_claim = |it: &&Value| {
        it["kind"] == "PersistentVolumeClaim"
            && name(it) == claim
            && Some(namespace(it)) == pod.metadata.namespace.as_deref()
    };
    let named = objects.iter().rfind(is_claim).and_then(|claim| claim["spec"]["volumeName"].as_str());
    let mut volumes = objects.iter().filter(|it| it["kind"] == "PersistentVolume" && it["spec"].is_object());
    volumes.rfind(|it| Some(name(it)) == named || it["spec"]["claimRef"]["name"] == claim)
}

/// Gathers the keys that are named of each ConfigMap and Secret.
fn references(value: &Value, found: &mut BTreeMap<(&'static str, String), BTreeSet<String>>) {
    for item in value.as_array().into_iter().flatten() {
        references(item, found);
    }
    for (field, inner) in value.as_object().into_iter().flatten() {
        let kind = if field.starts_with("configMap") { "ConfigMap" } else { "Secret" };
        let is_reference = field.starts_with("configMap") || field.to_lowercase().contains("secret");
        let one_or_many = inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice);
        for reference in one_or_many.iter().filter(|_| is_reference) {
            let name_fields = [reference, &reference["name"], &reference["secretName"]];
            let Some(name) = name_fields.into_iter().find_map(Value::as_str) else { continue };
            let selectors = reference["items"].as_array().into_iter().flatten().chain([reference]);
            let keys = selectors.filter_map(|selector| Some(selector["key"].as_str()?.into()));
            found.entry((kind, name.into())).or_default().extend(keys);
        }
        references(inner, found);
    }
}

fn masked(object: &Value) -> Secret {
    let mut data = BTreeMap::new();
    for field in ["data", "stringData"] {
        for (key, value) in object[field].as_object().into_iter().flatten() {
            let placeholder = format!("[Secret {}/{key}]", name(object));
            let text = match field {
                "data" => serde_json::from_value(value.clone()).map_or(Vec::new(), |bytes: ByteString| bytes.0),
                _ => value.as_str().unwrap_or_default().into(),
            };
            // A pull secret keeps its registries, so that it still matches images.
            let logins = |servers: &Value| -> Value {
                let servers = servers.as_object().into_iter().flatten();
                servers.map(|(server, _)| (server, json!({ "username": "user", "password": placeholder }))).collect()
            };
            let config: Value = serde_json::from_slice(&text).unwrap_or_default();
            let content = match key.as_str() {
                ".dockerconfigjson" => json!({ "auths": logins(&config["auths"]) }).to_string(),
                ".dockercfg" => logins(&config).to_string(),
                _ => placeholder.clone(),
            };
            data.insert(key.clone(), ByteString(content.into_bytes()));
        }
    }
    let mut secret = Secret { data: Some(data), type_: object["type"].as_str().map(Into::into), ..Secret::default() };
    secret.metadata.name = Some(name(object).into());
    secret
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFESTS: &str = r#"
kind: Service
---
kind: List
items:
- kind: Secret
  metadata: {name: db}
  stringData: {password: hunter2}
  data: {.dockerconfigjson: eyJhdXRocyI6eyJyLnRlc3QiOnsicGFzc3dvcmQiOiJodW50ZXIyIn19fQ==}
- kind: CronJob
  metadata: {name: nightly}
  spec:
    jobTemplate:
      spec:
        template:
          spec:
            volumes: [{name: v, secret: {secretName: db, defaultMode: 0440}}]
            containers:
            - name: main
              image: app
              resources: {limits: {cpu: 0.5}}
              env: [{name: A, valueFrom: {configMapKeyRef: {name: elsewhere, key: a}}}]
"#;

    #[test]
    fn a_template_becomes_a_pod_whose_secrets_are_masked() {
        let objects = objects(MANIFESTS).unwrap();
        let pods: Vec<_> = objects.iter().filter_map(|object| pod(object, "u", "n").unwrap()).collect();
        let [pod] = &pods[..] else { panic!("{pods:?}") };
        let spec = json!(pod.spec);
        assert_eq!(spec["containers"][0]["resources"]["requests"]["cpu"], "0.5");
        assert_eq!(spec["volumes"][0]["secret"]["defaultMode"], 0o440);

        let Offline { secrets, config_maps, .. } = sources(&objects, pod, drop).unwrap();
        assert_eq!(json!(config_maps[0].data), json!({ "a": "[ConfigMap elsewhere/a]" }));
        let values: Vec<_> = secrets[0].data.iter().flatten().map(|(_, it)| str::from_utf8(&it.0).unwrap()).collect();
        assert!(values[0].contains("r.test") && !values[0].contains("hunter2"), "{values:?}");
        assert_eq!(values[1], "[Secret db/password]");
    }
}
