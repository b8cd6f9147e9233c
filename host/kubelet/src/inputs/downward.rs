//! The downward API: a pod's own fields and resources, as text.

use std::collections::BTreeMap;
use std::fmt::Write;

use davit_lifecycle::{PodExt, amounts, parse_amount};
use k8s_openapi::api::core::v1::ResourceFieldSelector;

use super::pod_inputs::Inputs;

impl Inputs {
    pub(super) fn field(&self, path: &str) -> Result<String, String> {
        let (meta, spec) = (&self.pod.metadata, self.pod.pod_spec());
        let entry =
            |map: &Option<BTreeMap<String, String>>, key: &str| map.as_ref().and_then(|map| map.get(key).cloned());
        let subscript = path.strip_suffix("']").and_then(|path| path.split_once("['"));
        let ips = self.pod_ips.as_deref().unwrap_or_default();
        let value = match (path, subscript) {
            (_, Some(("metadata.labels", key))) => entry(&meta.labels, key),
            (_, Some(("metadata.annotations", key))) => entry(&meta.annotations, key),
            ("metadata.labels", _) => meta.labels.as_ref().map(lines),
            ("metadata.annotations", _) => meta.annotations.as_ref().map(lines),
            ("metadata.name", _) => meta.name.clone(),
            ("metadata.namespace", _) => meta.namespace.clone(),
            ("metadata.uid", _) => meta.uid.clone(),
            ("spec.nodeName" | "spec.host", _) => spec.node_name.clone(),
            ("spec.serviceAccountName", _) => spec.service_account_name.clone(),
            ("status.hostIP" | "status.hostIPs", _) => Some(self.node.config.ip.to_string()),
            ("status.podIP", _) => ips.first().cloned(),
            ("status.podIPs", _) => Some(ips.join(",")),
            _ => return Err(format!("unsupported fieldPath: {path}")),
        };
        Ok(value.unwrap_or_default())
    }

    /// `own` is the container to read if the selector names none.
    pub(super) fn resource(&self, own: &str, selector: &ResourceFieldSelector) -> Result<String, String> {
        let name = selector.container_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(own);
        let (_, container) = self
            .pod
            .all_containers()
            .find(|(_, container)| container.name == name)
            .ok_or_else(|| format!("container {name} not found"))?;
        let resources = container.resources.clone().unwrap_or_default();
        let amount = match selector.resource.split_once('.') {
            Some(("requests", resource)) => amounts(resources.requests.as_ref()).get(resource).copied(),
            Some(("limits", resource)) => {
                let pod_limits = self.pod.pod_spec().resources.as_ref().and_then(|pod| pod.limits.as_ref());
                [&amounts(resources.limits.as_ref()), &amounts(pod_limits), &self.node.allocatable]
                    .into_iter()
                    .find_map(|limits| limits.get(resource).copied().filter(|limit| *limit > 0))
            }
            _ => return Err(format!("unsupported container resource : {}", selector.resource)),
        };
        let resource = if selector.resource.ends_with(".cpu") { "cpu" } else { "bytes" };
        let divisor = selector.divisor.iter().map(|divisor| divisor.0.as_str()).chain(["1"]);
        let divisor = divisor.filter_map(|divisor| parse_amount(resource, divisor).ok()).find(|divisor| *divisor > 0);
        Ok(amount.unwrap_or(0).div_ceil(divisor.unwrap_or(1)).to_string())
    }
}

fn lines(map: &BTreeMap<String, String>) -> String {
    map.iter().map(|(key, value)| format!("{key}={}", go_quoted(value))).collect::<Vec<_>>().join("\n")
}

/// As Go's `%q`, which programs that read these files expect.
fn go_quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        let short = "\x07\x08\x0c\n\r\t\x0b\\\"".find(character).and_then(|at| "abfnrtv\\\"".get(at..=at));
        // Rust and Go agree on what is printable, once a combining mark has a letter before it.
        let invisible = format!("a{character}").escape_debug().nth(2) == Some('u') || character.is_control();
        // Writing to a String cannot fail.
        let _ = match short {
            Some(letter) => write!(quoted, "\\{letter}"),
            None if !invisible => write!(quoted, "{character}"),
            None if character.is_ascii() => write!(quoted, "\\x{:02x}", u32::from(character)),
            None if character.len_utf16() == 1 => write!(quoted, "\\u{:04x}", u32::from(character)),
            None => write!(quoted, "\\U{:08x}", u32::from(character)),
        };
    }
    quoted + "\""
}
