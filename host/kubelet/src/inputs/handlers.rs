//! The actions of probes and hooks, with their ports and variables resolved.

use davit_model::{HttpGet, Probe, ProbeAction};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::expansion::expand_literals;

pub(super) fn resolve_probe(container: &core::Container, probe: &core::Probe) -> Option<Probe> {
    let or = |value: Option<i32>, default: u32| value.map_or(default, i32::unsigned_abs);
    Some(Probe {
        action: probe_action(container, probe).ok()?,
        initial_delay_seconds: or(probe.initial_delay_seconds, 0),
        period_seconds: or(probe.period_seconds, 10),
        timeout_seconds: or(probe.timeout_seconds, 1),
        success_threshold: or(probe.success_threshold, 1),
        failure_threshold: or(probe.failure_threshold, 3),
    })
}

pub(crate) fn probe_action(container: &core::Container, probe: &core::Probe) -> Result<ProbeAction, String> {
    if let Some(exec) = &probe.exec {
        Ok(ProbeAction::Exec(expand_literals(container, exec.command.as_ref())))
    } else if let Some(get) = &probe.http_get {
        http_get(container, get).map(ProbeAction::HttpGet)
    } else if let Some(tcp) = &probe.tcp_socket {
        resolve_port(container, &tcp.port).map(ProbeAction::Tcp)
    } else if let Some(grpc) = &probe.grpc {
        let port = resolve_port(container, &IntOrString::Int(grpc.port))?;
        Ok(ProbeAction::Grpc((port, grpc.service.clone().unwrap_or_default())))
    } else {
        Err("missing probe handler".into())
    }
}

pub(crate) fn http_get(container: &core::Container, get: &core::HTTPGetAction) -> Result<HttpGet, String> {
    Ok(HttpGet {
        scheme: get.scheme.as_deref().unwrap_or("http").to_lowercase(),
        host: get.host.clone().unwrap_or_default(),
        port: resolve_port(container, &get.port)?,
        path: get.path.clone().unwrap_or_default(),
        headers: get.http_headers.iter().flatten().map(|header| (header.name.clone(), header.value.clone())).collect(),
    })
}

fn resolve_port(container: &core::Container, port: &IntOrString) -> Result<u16, String> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => (container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name)))
            .map(|port| port.container_port)
            .or_else(|| name.parse().ok())
            .ok_or_else(|| format!("container {} has no port named {name:?}", container.name))?,
    };
    u16::try_from(number).map_err(|_| format!("invalid port number: {number}"))
}
