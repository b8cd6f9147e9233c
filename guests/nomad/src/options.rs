//! The settings, and those of them that shape a job.

use davit_sdk::*;

pub fn settings() -> Vec<Setting> {
    vec![
        Setting::text("address", "Nomad's HTTP API").default_to("http://127.0.0.1:4646").env(["NOMAD_ADDR"]),
        Setting::path("token-file", "A file that holds an ACL token"),
        Setting::path("client-cert", "A client certificate, for mutual TLS").env(["NOMAD_CLIENT_CERT"]),
        Setting::path("client-key", "That certificate's key").env(["NOMAD_CLIENT_KEY"]),
        Setting::path("ca-cert", "The authority to trust, with token-file or client-cert").env(["NOMAD_CACERT"]),
        Setting::text("namespace", "The Nomad namespace for the jobs").default_to("default").env(["NOMAD_NAMESPACE"]),
        Setting::text("region", "The region, if not the agent's own").env(["NOMAD_REGION"]),
        Setting::text("datacenters", "Where jobs may run, separated by commas").default_to("*"),
        Setting::text("node-pool", "The node pool, if not the namespace's default"),
        Setting::text("driver", "docker runs the image; exec runs a program of the client's").default_to("docker"),
        Setting::text("network", "bridge gives each pod an address; host needs no CNI plugins").default_to("bridge"),
        Setting::integer("mhz-per-core", "How much of Nomad's CPU one requested core reserves").default_to("2000"),
        Setting::integer("memory-mib", "The least memory for a container that sets no limit").default_to("300"),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Docker,
    Exec,
}

pub struct Options {
    pub driver: Driver,
    pub network: &'static str,
    pub datacenters: Vec<String>,
    pub node_pool: Option<String>,
    pub mhz_per_core: u32,
    pub memory_mib: u32,
}

impl Options {
    pub fn read(settings: &Settings) -> Result<Self> {
        Ok(Self {
            driver: choose(settings, "driver", [("docker", Driver::Docker), ("exec", Driver::Exec)])?,
            network: choose(settings, "network", [("bridge", "bridge"), ("host", "host")])?,
            datacenters: strings(settings.list("datacenters")),
            node_pool: settings.get("node-pool").map(Into::into),
            mhz_per_core: settings.require_parsed("mhz-per-core")?,
            memory_mib: settings.require_parsed("memory-mib")?,
        })
    }
}

fn choose<T: Copy>(settings: &Settings, name: &str, choices: [(&str, T); 2]) -> Result<T> {
    let value = settings.require(name)?;
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value.trim()));
    let [(first, _), (second, _)] = choices;
    let refusal = || Error::invalid(format!("setting `{name}` cannot be `{value}`: use {first} or {second}"));
    chosen.map(|(_, choice)| *choice).ok_or_else(refusal)
}
