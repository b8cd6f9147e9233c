//! The provider's settings.

use davit_sdk::*;
use davit_slurm_protocol::login::Node;
use davit_slurm_protocol::spec::{Images, Runtime, is_plain_path};
use sha2::{Digest, Sha256};

use crate::flags;

/// The settings that the host keeps to sign in with, under the names of its credential's parameters.
pub const SIGN_IN: [&str; 8] = [
    "identity-file",
    "passphrase-file",
    "certificate-file",
    "agent-socket",
    "known-hosts",
    "control-socket",
    "jump",
    "max-sessions",
];
/// Features that the runner cannot honour, and that an operator may choose to do without.
pub const IGNORABLE: [&str; 2] = ["security.groups", "security.seccomp"];
/// What setting `allow-annotations` may hold. `tasks` also allows `nodes`.
pub const ALLOWABLE: [&str; 8] =
    ["tasks", "flavor", "flags", "image-root", "mpi-flags", "pre-exec", "singularity-mounts", "singularity-options"];
const USUAL_FLAGS: &str = "partition,account,qos,time,constraint,gres,gpus,cpus-per-task,mem,mem-per-cpu";

pub fn settings() -> Vec<Setting> {
    let text = Setting::text;
    let sign_in = [
        Setting::path("identity-file", "The private key"),
        Setting::path("passphrase-file", "A file that holds the key's passphrase"),
        Setting::path("certificate-file", "The key's OpenSSH certificate"),
        Setting::path("agent-socket", "An SSH agent's socket, in place of a key"),
        Setting::path("known-hosts", "The host keys to trust; by default ~/.ssh/known_hosts"),
        Setting::path("control-socket", "An OpenSSH control socket that you have opened, in place of signing in"),
        text("jump", "Jump hosts, as ssh:// URLs with commas between"),
        Setting::integer("max-sessions", "The server's MaxSessions; by default 10"),
    ];
    let others = [
        text("work-dir", "A folder that the login and compute nodes share").required(),
        text("setup", "Shell commands to run first on the site, such as `module load apptainer`"),
        text("partition", "Slurm's partition"),
        text("account", "Slurm's account"),
        text("qos", "Slurm's quality of service"),
        text("flavours", "Named sets of sbatch options: `NAME: --OPTION=VALUE ...; NAME: ...`"),
        text("default-flavour", "The flavour of a pod that names none"),
        text("gpu-flavour", "The flavour of a pod that names none and asks for GPUs"),
        text("gpu-resource", "What the Node calls its GPUs: nvidia.com/gpu or amd.com/gpu")
            .default_to("nvidia.com/gpu"),
        text("mpi", "srun's --mpi for a pod with several tasks, such as pmix"),
        text("allow-annotations", "The annotations that pods may use, without their prefix"),
        text("allow-flags", "The sbatch options that the `flags` annotation may pass").default_to(USUAL_FLAGS),
        text("ignore", "Features to do without, with a warning: security.groups, security.seccomp"),
        text("pod-network", "`shared` with the compute node, or `private` with only loopback").default_to("shared"),
        Setting::boolean("user-namespaces", "The compute nodes allow user namespaces").default_to("true"),
        text("apptainer", "The container program; by default apptainer, or else singularity"),
        text("pull-on", "Where images are pulled: `compute` or `login`").default_to("compute"),
        text("image-cache", "The folder of converted images; by default WORK-DIR/images"),
        Setting::boolean("unpack-images", "Keep images as folders, for a site that cannot mount a SIF"),
        text("image-folders", "Folders below which a pod may name an unpacked image, such as /cvmfs"),
        text("plain-http-registries", "Registries to reach without TLS"),
        text("volume-dir", "The folder of claims' volumes; by default WORK-DIR/volumes"),
        text("scratch-dir", "A folder on each compute node's own disk; by default the job's TMPDIR"),
        Setting::integer("log-size-mib", "The size at which a log is rotated; one older file is kept")
            .default_to("100"),
        Setting::integer("start-seconds", "How long a container that cannot start keeps its job; 0 for ever")
            .default_to("900"),
        Setting::integer("poll-seconds", "The time between calls of squeue").default_to("30"),
        text("runner", "The path on the site of a davit-runner that you built, for another kind of machine"),
        text("agent", "With a tunnel: the same for davit-agent"),
        text("agent-proxy", "With a tunnel: the HTTP proxy for agents, as http://[USER:PASSWORD@]HOST:PORT"),
        Setting::boolean("tunnel-relay", "The tunnel's address is the login node, which relays it through SSH"),
    ];
    let login = text("login", "The login node, as ssh://USER@HOST[:PORT]").required();
    [login].into_iter().chain(sign_in.map(Setting::host_only)).chain(others).collect()
}

pub struct Options {
    pub settings: Settings,
    pub work_dir: String,
    pub volume_dir: String,
    pub node: Node,
    pub runtime: Runtime,
    pub private_network: bool,
    pub flavours: Vec<(String, Vec<String>)>,
}

impl Options {
    pub fn load() -> Result<Self> {
        Self::read(Settings::load())
    }

    pub fn read(settings: Settings) -> Result<Self> {
        let work_dir = folder("work-dir", settings.require("work-dir")?)?;
        let below =
            |name, usual| settings.get(name).map_or(Ok(format!("{work_dir}/{usual}")), |path| folder(name, path));
        let poll_seconds = settings.parse("poll-seconds")?.unwrap_or(30);
        if !(1..=3600).contains(&poll_seconds) {
            return Err(Error::invalid("setting `poll-seconds` must be from 1 to 3600"));
        }
        // The mark is short and plain whatever the cluster's ID is.
        let owner = host::identity();
        let mark = format!("davit-{:.12x}", Sha256::digest(format!("{}\n{}", owner.cluster, owner.node)));
        let node = Node { dir: format!("{work_dir}/nodes/{:.100}-{mark}", owner.node), mark, poll_seconds };
        let images = Images {
            cache_dir: below("image-cache", "images")?,
            pull_on_login: choice(&settings, "pull-on", &["compute", "login"])? == "login",
            unpack: settings.flag("unpack-images"),
            folders: strings(settings.list("image-folders")),
            plain_http_registries: strings(settings.list("plain-http-registries")),
        };
        let runtime = Runtime {
            program: settings.get("apptainer").unwrap_or_default().trim().into(),
            options: Vec::new(),
            user_namespaces: settings.get("user-namespaces") != Some("false"),
            scratch_dir: settings.get("scratch-dir").map_or(Ok(String::new()), |path| folder("scratch-dir", path))?,
            log_bytes: u64::from(settings.parse::<u32>("log-size-mib")?.unwrap_or(100).max(1)) << 20,
            start_seconds: settings.parse("start-seconds")?.unwrap_or(900),
            images,
        };
        Ok(Self {
            volume_dir: below("volume-dir", "volumes")?,
            private_network: choice(&settings, "pod-network", &["shared", "private"])? == "private",
            flavours: flavours(settings.get("flavours").unwrap_or_default())?,
            settings,
            work_dir,
            node,
            runtime,
        })
    }

    /// Finds the mistakes that would otherwise show only when a pod meets them.
    pub fn validate(&self) -> Result<()> {
        let settings = &self.settings;
        self.gpu_resource()?;
        for (name, choices) in [("allow-annotations", &ALLOWABLE[..]), ("ignore", &IGNORABLE)] {
            if let Some(item) =
                settings.list(name).iter().find(|item| !choices.iter().any(|it| it.eq_ignore_ascii_case(item)))
            {
                return Err(Error::invalid(format!(
                    "setting `{name}` cannot hold `{item}`: use {}",
                    choices.join(", ")
                )));
            }
        }
        for name in ["default-flavour", "gpu-flavour"] {
            let flavour = settings.get(name).map(|flavour| self.flavour(flavour));
            flavour.transpose().map_err(|error| error.context(format!("setting `{name}`")))?;
        }
        if self.private_network && !self.runtime.user_namespaces {
            return Err(Error::invalid("a private `pod-network` needs `user-namespaces`"));
        }
        if !self.runtime.scratch_dir.is_empty() && !self.runtime.scratch_dir.starts_with('/') {
            return Err(Error::invalid("setting `scratch-dir` must be an absolute path"));
        }
        Ok(())
    }

    /// Whether a setting that is a list holds this item.
    pub fn lists(&self, setting: &str, item: &str) -> bool {
        self.settings.list(setting).iter().any(|listed| listed.trim_start_matches('-').eq_ignore_ascii_case(item))
    }

    pub fn gpu_resource(&self) -> Result<&'static str> {
        choice(&self.settings, "gpu-resource", &["nvidia.com/gpu", "amd.com/gpu"])
    }

    pub fn flavour(&self, name: &str) -> Result<&[String]> {
        let found = self.flavours.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        found.map(|(_, options)| options.as_slice()).ok_or_else(|| {
            let names: Vec<_> = self.flavours.iter().map(|(name, _)| name).collect();
            Error::invalid(format!("there is no flavour {name:?}; setting `flavours` has {names:?}"))
        })
    }
}

/// The first choice is the default.
fn choice(settings: &Settings, name: &str, choices: &[&'static str; 2]) -> Result<&'static str> {
    let value = settings.get(name).unwrap_or(choices[0]).trim();
    let found = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value));
    found.ok_or_else(|| Error::invalid(format!("setting `{name}` cannot be `{value}`: use {}", choices.join(" or "))))
}

/// A command that SSH runs starts in the account's home, so `~/` needs no expansion.
fn folder(name: &str, path: &str) -> Result<String> {
    let path = path.trim().trim_end_matches('/');
    // sbatch reads `%` in a path as a pattern, and Apptainer reads `:` as a separator.
    if !is_plain_path(path) || path.contains(['%', ':']) || !(path.starts_with('/') || path.starts_with("~/")) {
        let rule = "begin with / or ~/, and hold none of % : , $ \\ or quotes";
        return Err(Error::invalid(format!("setting `{name}` cannot be {path:?}: a folder on the site must {rule}")));
    }
    Ok(path.strip_prefix('~').map_or(path.into(), |rest| format!(".{rest}")))
}

fn flavours(text: &str) -> Result<Vec<(String, Vec<String>)>> {
    let flavour = |entry: &str| {
        let (name, options) = (entry.split_once(':').filter(|(name, _)| !name.trim().contains(' ')))
            .ok_or_else(|| Error::invalid(format!("write {entry:?} as `NAME: --OPTION=VALUE ...`")))?;
        Ok((name.trim().to_owned(), flags::parse(options)?))
    };
    let entries = text.split([';', '\n']).map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(flavour).collect::<Result<_>>().map_err(|error| error.context("setting `flavours`"))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn options(given: &[(&str, &str)]) -> Result<Options> {
        let defaults = settings().into_iter().filter_map(|setting| Some((setting.name, setting.default?)));
        let all = pairs(given.iter().copied()).into_iter().chain(defaults).chain(pairs([("work-dir", "/w")]));
        let options = Options::read(Settings::from_pairs(all))?;
        options.validate().map(|()| options)
    }

    #[test]
    fn settings_are_read_as_people_type_them() {
        let flavours = "Big: --mem 64G -p fat ;\r\n gpu : --gres=gpu:a100:1\r\n";
        let read = options(&[("work-dir", " ~/davit/ "), ("pull-on", "Login "), ("flavours", flavours)]).unwrap();
        assert_eq!((read.volume_dir.as_str(), read.runtime.images.pull_on_login), ("./davit/volumes", true));
        assert_eq!(read.flavour("big ").unwrap(), ["--mem=64G", "--partition=fat"]);
        assert_eq!(read.flavour("gpu").unwrap(), ["--gres=gpu:a100:1"]);
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (name, value) in [
            ("work-dir", "scratch"),
            ("work-dir", "/scratch/%u"),
            ("work-dir", "/scratch/$USER"),
            ("pull-on", "both"),
            ("flavours", "--gres=gpu:1 --mem=1G"),
            ("flavours", "mine: --output=/tmp/x"),
            ("default-flavour", "absent"),
            ("allow-annotations", "everything"),
            ("ignore", "security.privileged"),
            ("poll-seconds", "0"),
        ] {
            let message = options(&[(name, value)]).err().unwrap().message;
            assert!(message.contains(&format!("`{name}`")), "{message}");
        }
    }
}
