//! A pod, as its job runs it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    /// `NAME_NAMESPACE(UID)`, as a kubelet's messages name a pod.
    pub title: String,
    pub runtime: Runtime,
    pub restart_policy: RestartPolicy,
    pub grace_seconds: u32,
    /// Init containers and sidecars in order, then app containers, then ephemeral ones.
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub network: Network,
}

/// How the site runs containers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtime {
    /// Empty for `apptainer`, or `singularity` where only that exists.
    pub program: String,
    pub options: Vec<String>,
    pub user_namespaces: bool,
    /// Empty for the job's `TMPDIR`.
    pub scratch_dir: String,
    pub log_bytes: u64,
    /// How long a container that cannot start may hold the allocation; 0 for no limit.
    pub start_seconds: u32,
    pub images: Images,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Images {
    pub cache_dir: String,
    pub pull_on_login: bool,
    pub unpack: bool,
    /// Where an unpacked image may lie. Any other folder would show a pod the account's files.
    pub folders: Vec<String>,
    pub plain_http_registries: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RestartPolicy {
    Always,
    OnFailure,
    #[default]
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    /// The pod has a network namespace of its own.
    pub private: bool,
    /// Empty for the compute node's.
    pub hostname: String,
    pub domain: String,
    pub host_aliases: Vec<(String, Vec<String>)>,
    pub dns: Option<Dns>,
    /// Joins a private network to the cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Tunnel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tunnel {
    /// The path of `davit-agent`.
    pub agent: String,
    pub address: String,
    pub ticket: String,
    /// Empty for none.
    pub proxy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dns {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub role: Role,
    pub image: Image,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub working_dir: String,
    /// A variable with no value gets the pod's IP.
    pub env: Vec<(String, Option<String>)>,
    pub mounts: Vec<Mount>,
    pub security: Security,
    pub stdin: bool,
    pub stdin_once: bool,
    pub tty: bool,
    pub termination_message_path: String,
    pub startup: Option<Probe>,
    pub liveness: Option<Probe>,
    pub readiness: Option<Probe>,
    pub post_start: Option<Action>,
    pub pre_stop: Option<Action>,
    /// Apptainer's option for the container's kind of GPU, such as `--nv`.
    pub gpu_option: Option<String>,
    /// Set if the container runs once for each of the job's tasks.
    pub launcher: Option<Launcher>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Init,
    Sidecar,
    #[default]
    App,
    Ephemeral,
}

/// The program that starts a job's tasks, with its options.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Launcher {
    Srun(Vec<String>),
    Mpiexec(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Image {
    /// As the pod spells it.
    pub name: String,
    /// A path or a reference.
    pub source: String,
    pub policy: PullPolicy,
    /// User names and passwords, best first.
    pub logins: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Security {
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub non_root: bool,
    pub read_only_root: bool,
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub volume: String,
    pub path: String,
    pub sub_path: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub name: String,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// Its [`Files`] are sent apart, since they change.
    Files,
    EmptyDir {
        in_memory: bool,
    },
    HostPath {
        path: String,
        kind: String,
    },
    Claim {
        volume_dir: String,
        name: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Files {
    pub volume: String,
    pub files: Vec<File>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    #[serde(with = "crate::base64_bytes")]
    pub content: Vec<u8>,
    pub mode: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub action: Action,
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub success_threshold: u32,
    pub failure_threshold: u32,
    pub grace_seconds: Option<u32>,
}

/// What a probe or a hook does. An empty host is the pod's IP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Exec(Vec<String>),
    Http(HttpGet),
    Tcp { host: String, port: u16 },
    Grpc { port: u16, service: String },
    Sleep { seconds: u32 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpGet {
    pub scheme: String,
    pub host: String,
    pub port: u16,
    pub path: String,
    pub headers: Vec<(String, String)>,
}

/// Whether a path is safe among Apptainer's options, where a newline would begin another mount.
pub fn is_plain_path(path: &str) -> bool {
    !path.contains(|c: char| c.is_control() || "\"'`$\\,".contains(c))
}
