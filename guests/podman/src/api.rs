//! Requests to libpod, and the parts of its answers that are read.

use std::collections::BTreeMap;

use davit_sdk::http::{Request, Response};
use davit_sdk::{Error, ErrorKind, Result, Timestamp, network, time};
use serde::Deserialize;
use serde_json::Value;

use crate::locks;

pub const ENDPOINT: &str = "podman";
/// The status for removing a volume that a container has.
pub const IN_USE: u16 = 409;

pub type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Pod {
    pub labels: Option<Labels>,
    pub containers: Option<Vec<Member>>,
}

/// A container as its pod lists it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Member {
    pub id: String,
    pub name: String,
    pub state: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Inspected {
    pub id: String,
    /// The image's ID.
    pub image: String,
    pub state: State,
    pub config: Config,
    pub host_config: HostConfig,
    pub mounts: Vec<MountedVolume>,
    pub network_settings: NetworkSettings,
    /// Empty unless Podman wrote the container's `resolv.conf`.
    pub resolv_conf_path: String,
    #[serde(rename = "OCIConfigPath")]
    pub oci_config_path: String,
    #[serde(rename = "OCIRuntime")]
    pub oci_runtime: String,
    pub conmon_pid_file: String,
    pub graph_driver: Option<GraphDriver>,
    /// The major version of the Podman that answered.
    #[serde(skip)]
    pub podman_major: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct State {
    pub status: String,
    pub pid: u32,
    pub cgroup_path: String,
    pub exit_code: i32,
    #[serde(rename = "OOMKilled")]
    pub oom_killed: bool,
    pub started_at: String,
    pub finished_at: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Config {
    pub labels: Option<Labels>,
    /// A number or a name, by version.
    pub stop_signal: Value,
    pub tty: bool,
    /// `USER` or `USER:GROUP`.
    pub user: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HostConfig {
    pub memory: i64,
    pub network_mode: String,
    pub group_add: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GraphDriver {
    pub data: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MountedVolume {
    pub source: String,
    pub destination: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NetworkSettings {
    pub networks: Option<BTreeMap<String, Addresses>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Addresses {
    #[serde(rename = "IPAddress")]
    pub v4: String,
    #[serde(rename = "GlobalIPv6Address")]
    pub v6: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Event {
    pub action: String,
    pub actor: Actor,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Actor {
    pub attributes: Labels,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Created {
    pub id: String,
    /// What Podman left out of a container, such as a limit that the kernel cannot enforce.
    pub warnings: Option<Vec<String>>,
}

impl Pod {
    pub fn members(&self) -> &[Member] {
        self.containers.as_deref().unwrap_or_default()
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members().iter().find(|member| member.name == name)
    }
}

impl Member {
    pub fn is_alive(&self) -> bool {
        is_alive(&self.state)
    }
}

impl Inspected {
    pub fn is_alive(&self) -> bool {
        is_alive(&self.state.status)
    }

    pub fn started(&self) -> Option<Timestamp> {
        time::parse(&self.state.started_at)
    }

    pub fn label(&self, name: &str) -> &str {
        self.config.labels.as_ref().and_then(|labels| labels.get(name)).map_or("", String::as_str)
    }

    pub fn ips(&self) -> Vec<String> {
        let ipv6_first = network::pod_ranges().is_some_and(|ranges| ranges.first().is_some_and(|it| it.contains(':')));
        let networks = self.network_settings.networks.iter().flat_map(BTreeMap::values);
        let ips = networks.flat_map(|Addresses { v4, v6 }| if ipv6_first { [v6, v4] } else { [v4, v6] });
        ips.filter(|ip| !ip.is_empty()).cloned().collect()
    }
}

fn is_alive(status: &str) -> bool {
    matches!(status, "running" | "paused" | "stopping")
}

pub fn request(method: &str, path: &str) -> Request {
    Request::new(method, ENDPOINT, format!("/v4.0.0/libpod{path}"))
}

pub fn get(path: &str) -> Request {
    request("GET", path)
}

pub fn post(path: &str) -> Request {
    request("POST", path)
}

/// A request about one container, given by name or ID.
pub fn container(method: &str, container: &str, action: &str) -> Request {
    request(method, "/containers").segment(container).path(action)
}

pub fn inspect(name: &str) -> Result<Option<Inspected>> {
    let Some(response) = container("GET", name, "/json").call_optional()? else { return Ok(None) };
    Ok(Some(Inspected { podman_major: major_version(&response), ..response.json()? }))
}

/// Makes a container, and returns its ID.
pub fn create(spec: &Value) -> Result<String> {
    create_with_warnings(spec).map(|created| created.id)
}

pub fn create_with_warnings(spec: &Value) -> Result<Created> {
    let response = post("/containers/create").json(spec).send()?;
    if response.is_success() {
        return response.json();
    }
    // A create that was cut off can leave the name taken in storage alone, where nothing else would free it.
    if let Some(name) = spec["name"].as_str().filter(|_| cause(&response) == "that name is already in use") {
        remove(name)?;
    }
    Err(refusal(&response))
}

/// Removes a container at once, with its anonymous volumes.
pub fn remove(name: &str) -> Result<()> {
    container("DELETE", name, "").query("force", true).query("timeout", 0).query("v", true).call_optional().map(drop)
}

/// Signalling what has ended succeeds.
pub fn kill(name: &str, signal: &str) -> Result<()> {
    let response = container("POST", name, "/kill").query("signal", signal).send()?;
    // Podman's status for a container that has just ended varies, so ask.
    if response.is_success() || !inspect(name)?.is_some_and(|inspected| inspected.is_alive()) {
        return Ok(());
    }
    Err(response.error())
}

pub fn version(response: &Response) -> &str {
    response.header("libpod-api-version").unwrap_or("unknown")
}

pub fn major_version(response: &Response) -> u32 {
    version(response).split('.').next().and_then(|major| major.parse().ok()).unwrap_or_default()
}

/// The root cause in an error's body, which is stable where statuses are not: Podman answers most with 500.
pub fn cause(response: &Response) -> String {
    response.json::<Value>().unwrap_or_default()["cause"].as_str().unwrap_or_default().to_owned()
}

/// Podman finishes a request before it answers, so an answered failure is no unknown outcome.
pub fn refusal(response: &Response) -> Error {
    let body: Value = response.json().unwrap_or_default();
    match body["message"].as_str() {
        Some(message) => locks::notice_refusal(message).unwrap_or_else(|| Error::unavailable(message.trim())),
        None => Error { kind: ErrorKind::Unavailable, ..response.error() },
    }
}

/// Sends a change whose answer matters only if it is a refusal.
pub fn change(request: &Request) -> Result<()> {
    let response = request.send()?;
    if response.is_success() { Ok(()) } else { Err(refusal(&response)) }
}
