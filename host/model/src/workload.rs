//! A pod as a provider is given it.

use serde::{Deserialize, Serialize};

use crate::aliases::{Amounts, Pairs, Timestamp};

/// Names one workload. Its identity is `uid` and `attempt`; names repeat and are for people only.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkloadId {
    pub uid: String,
    pub attempt: u32,
    pub namespace: String,
    pub name: String,
    pub handle: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartPolicy {
    Always,
    OnFailure,
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum EnvValue {
    Plain(String),
    Secret(String),
    PodIp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EnvVar {
    pub name: String,
    pub value: EnvValue,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RegistryCredential {
    pub server: String,
    pub username: String,
    pub password: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub volume: String,
    pub path: String,
    pub sub_path: String,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub container_port: u16,
    pub host_port: Option<u16>,
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HttpGet {
    pub scheme: String,
    pub host: String,
    pub port: u16,
    pub path: String,
    pub headers: Pairs,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ProbeAction {
    Exec(Vec<String>),
    HttpGet(HttpGet),
    Tcp(u16),
    Grpc((u16, String)),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub action: ProbeAction,
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub success_threshold: u32,
    pub failure_threshold: u32,
}

/// The pod's and the container's security contexts, merged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Security {
    pub run_as_user: Option<u32>,
    pub run_as_group: Option<u32>,
    pub groups: Vec<u32>,
    pub privileged: bool,
    pub no_new_privileges: bool,
    pub read_only_root: bool,
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub seccomp: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    App,
    Init,
    Sidecar,
    Ephemeral,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub role: Role,
    pub image: String,
    pub pull_policy: PullPolicy,
    pub credentials: Vec<RegistryCredential>,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub working_dir: String,
    pub env: Vec<EnvVar>,
    pub mounts: Vec<Mount>,
    pub ports: Vec<Port>,
    pub requests: Amounts,
    pub limits: Amounts,
    pub security: Security,
    pub stdin: bool,
    pub tty: bool,
    pub termination_message_path: String,
    pub target: String,
    pub liveness: Option<Probe>,
    pub readiness: Option<Probe>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub content: Vec<u8>,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub secret: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct EmptyDir {
    pub in_memory: bool,
    pub size_limit: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostPath {
    pub path: String,
    pub kind: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OtherVolume {
    pub kind: String,
    pub json: String,
    pub secret: Vec<(String, Vec<u8>)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum VolumeSource {
    Files(Vec<File>),
    EmptyDir(EmptyDir),
    HostPath(HostPath),
    Other(OtherVolume),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub name: String,
    pub source: VolumeSource,
}

/// The contents of `resolv.conf`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dns {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}

/// One pod, with its environment, volumes and credentials resolved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub id: WorkloadId,
    pub created: Timestamp,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub restart_policy: RestartPolicy,
    pub grace_seconds: u32,
    pub deadline_seconds: Option<u32>,
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub hostname: String,
    pub domain: String,
    pub host_aliases: Vec<(String, Vec<String>)>,
    pub dns: Option<Dns>,
    pub host_network: bool,
    pub host_pid: bool,
    pub host_ipc: bool,
    pub share_processes: bool,
    pub sysctls: Pairs,
    pub fs_group: Option<u32>,
}
