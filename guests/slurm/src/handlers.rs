//! Probes and hooks, from the pod's JSON, since a `Workload` has only some of them.

use davit_sdk::*;
use davit_slurm_protocol::spec::{Action, HttpGet, Probe};
use serde_json::Value;

/// A probe's command has no need of more, and variables that hold each other's names could give far more.
const LONGEST_WORD: usize = 128 << 10;

/// `container` is the container's JSON, and `field` is such as `startupProbe`.
pub fn probe(container: &Value, field: &str) -> Result<Option<Probe>> {
    let probe = &container[field];
    let number = |name: &str| probe[name].as_u64().and_then(|number| u32::try_from(number).ok());
    let action = action(container, probe).map_err(|error| error.context(field))?.map(|action| match action {
        Action::Exec(words) => Action::Exec(words.iter().map(|word| expand(container, word)).collect()),
        action => action,
    });
    Ok(action.map(|action| Probe {
        action,
        initial_delay_seconds: number("initialDelaySeconds").unwrap_or(0),
        period_seconds: number("periodSeconds").unwrap_or(10),
        timeout_seconds: number("timeoutSeconds").unwrap_or(1),
        success_threshold: number("successThreshold").unwrap_or(1),
        failure_threshold: number("failureThreshold").unwrap_or(3),
        grace_seconds: number("terminationGracePeriodSeconds"),
    }))
}

pub fn hook(container: &Value, field: &str) -> Result<Option<Action>> {
    action(container, &container["lifecycle"][field]).map_err(|error| error.context(field))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn action(container: &Value, handler: &Value) -> Result<Option<Action>> {
    let port = |of: &Value| {
        let named =
            items(&container["ports"]).find(|port| port["name"] == of["port"]).map(|port| &port["containerPort"]);
        let number = named.unwrap_or(&of["port"]).as_u64().and_then(|number| u16::try_from(number).ok());
        number
            .ok_or_else(|| Error::invalid(format!("container {} has no port named {}", container["name"], of["port"])))
    };
    Ok(Some(if let Some(exec) = handler.get("exec") {
        Action::Exec(items(&exec["command"]).map(text).collect())
    } else if let Some(get) = handler.get("httpGet") {
        Action::Http(HttpGet {
            scheme: get["scheme"].as_str().unwrap_or("http").to_lowercase(),
            host: text(&get["host"]),
            port: port(get)?,
            path: text(&get["path"]),
            headers: items(&get["httpHeaders"]).map(|header| (text(&header["name"]), text(&header["value"]))).collect(),
        })
    } else if let Some(tcp) = handler.get("tcpSocket") {
        Action::Tcp { host: text(&tcp["host"]), port: port(tcp)? }
    } else if let Some(grpc) = handler.get("grpc") {
        Action::Grpc { port: port(grpc)?, service: text(&grpc["service"]) }
    } else if let Some(sleep) = handler.get("sleep") {
        Action::Sleep { seconds: sleep["seconds"].as_u64().unwrap_or(0).try_into().unwrap_or(u32::MAX) }
    } else {
        return Ok(None);
    }))
}

/// As a kubelet does in a probe: `$(NAME)` becomes the literal value of that variable, and `$$` becomes `$`.
fn expand(container: &Value, word: &str) -> String {
    let (mut expanded, mut rest) = (String::new(), word);
    while let Some((before, after)) = rest.split_once('$').filter(|_| expanded.len() < LONGEST_WORD) {
        let reference = after.strip_prefix('(').and_then(|inside| inside.split_once(')'));
        let known = reference
            .and_then(|(name, tail)| Some((items(&container["env"]).filter(|it| it["name"] == name).last()?, tail)));
        let (value, tail) = known
            .map_or(("$".into(), after.strip_prefix('$').unwrap_or(after)), |(it, tail)| (text(&it["value"]), tail));
        expanded.extend([before, &value]);
        rest = tail;
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_probes_variables_and_port_names_are_resolved() {
        let container = json!({
            "name": "main",
            "env": [{"name": "A", "value": "$(A)!"}],
            "ports": [{"containerPort": 1}, {"name": "web", "containerPort": 80}],
            "startupProbe": {"exec": {"command": ["$(A) $$(A) $(B) $"]}},
            "livenessProbe": {"tcpSocket": {"port": "web"}},
            "readinessProbe": {"tcpSocket": {"port": "absent"}},
        });
        let action = |field| probe(&container, field).map(|probe| probe.unwrap().action);
        assert_eq!(action("startupProbe"), Ok(Action::Exec(strings(["$(A)! $(A) $(B) $"]))));
        assert_eq!(action("livenessProbe"), Ok(Action::Tcp { host: String::new(), port: 80 }));
        assert!(action("readinessProbe").unwrap_err().message.contains("no port named \"absent\""));
    }
}
