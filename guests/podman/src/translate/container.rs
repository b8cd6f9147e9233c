//! One instance of a container.

use std::collections::BTreeMap;

use davit_sdk::*;
use serde_json::{Value, json};

use super::image::{LocalImage, Reference};
use super::nesting::clean;
use super::pod::merge;
use super::{layout, network, resources, security};
use crate::api::Inspected;
use crate::names::{self, Names};

pub const SUB_PATH_OPTION: &str = "subpath=";
const PRIVATE: &str = "rprivate";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What one mount binds, on Podman's machine.
#[derive(Clone)]
pub struct Bind {
    pub source: String,
    /// Besides those that every mount has.
    pub options: Vec<String>,
}

impl From<String> for Bind {
    fn from(source: String) -> Self {
        Self { source, options: Vec::new() }
    }
}

/// An instance, with all that had to be looked up for it.
pub struct Instance<'a> {
    pub workload: &'a Workload,
    pub container: &'a Container,
    pub number: u32,
    pub infra: &'a Inspected,
    /// The container that holds the namespaces, if the pod has its own users.
    pub holder: Option<&'a Inspected>,
    pub image: &'a LocalImage,
    /// One for each of the container's mounts.
    pub sources: &'a [Bind],
    /// The process whose neighbours an ephemeral container should see.
    pub target_pid: Option<u32>,
    pub seccomp_dir: &'a str,
    pub confinement: Option<&'a pods::Confinement>,
    /// Podman's own defaults, as far as they matter to this container.
    pub default_capabilities: &'a [String],
    /// CDI names.
    pub devices: &'a [String],
    /// In bytes, or 0 for none.
    pub log_limit: u64,
    /// In bytes. None if no container of the pod requests memory.
    pub machine_memory: Option<u64>,
    pub has_prober: bool,
    /// Whether Podman would find no home folder for the container's user.
    pub lacks_home: bool,
}

impl Instance<'_> {
    pub fn spec(&self) -> Value {
        let Self { workload, container, number, image, .. } = *self;
        let names = Names::of(&workload.id);
        let reference = Reference::parse(&container.image);
        let mut labels = names::marks(&workload.id);
        labels.insert(names::IMAGE.into(), container.image.clone());
        labels.insert(names::IMAGE_ID.into(), reference.id_of(image));
        if self.sources.iter().flat_map(|bind| &bind.options).any(|option| option.starts_with(SUB_PATH_OPTION)) {
            labels.insert(names::SUB_PATHS.into(), "true".into());
        }
        let log = layout::on_host(self.infra, &layout::log(&container.name, number));
        let mut spec = json!({
            "name": names.instance(&container.name, number),
            "pod": names.pod,
            "labels": labels,
            "image": reference.local(),
            "entrypoint": Some(&container.command).filter(|command| !command.is_empty()),
            "command": container.args,
            "work_dir": container.working_dir,
            "create_working_dir": true,
            "env": self.env(),
            "unsetenvall": true,
            "httpproxy": false,
            "stdin": container.stdin,
            "terminal": container.tty,
            "mounts": self.mounts(),
            "devices": self.devices.iter().map(|name| json!({ "path": name })).collect::<Vec<_>>(),
            // An image's volumes matter only as the places where a read-only root can be written to.
            "image_volume_mode": if container.security.read_only_root { "anonymous" } else { "ignore" },
            "healthconfig": { "Test": ["NONE"] },
            "systemd": "false",
            "sdnotifyMode": "ignore",
            "log_configuration": { "driver": "k8s-file", "path": log, "size": self.log_limit },
            // Beside its container, conmon and the clean-up that it runs would outweigh a pod that requests no CPU.
            "cgroups_mode": "no-conmon",
            "resource_limits": resources::limits(&container.requests, &container.limits),
            "oom_score_adj": resources::oom_score(workload, container, self.machine_memory),
        });
        merge(&mut spec, self.namespaces(&names));
        merge(&mut spec, network::resolver_fields(workload));
        merge(&mut spec, security::fields(container, &image.config.user, self.seccomp_dir, self.confinement));
        merge(&mut spec, security::capability_fields(container, &image.config.user, self.default_capabilities));
        spec
    }

    /// The whole environment, since Podman's defaults can only be switched off together with the image's.
    fn env(&self) -> BTreeMap<&str, String> {
        let mut env = BTreeMap::from([("PATH", DEFAULT_PATH.to_owned())]);
        if self.container.tty {
            env.insert("TERM", "xterm".into());
        }
        let from_image = self.image.config.env.iter().flatten().filter_map(|entry| entry.split_once('='));
        env.extend(from_image.map(|(name, value)| (name, value.to_owned())));
        env.extend(self.container.env.iter().map(|EnvVar { name, value }| match value {
            EnvValue::Plain(text) | EnvValue::Secret(text) => (name.as_str(), text.clone()),
            EnvValue::PodIp => (name.as_str(), self.infra.ips().into_iter().next().unwrap_or_default()),
        }));
        // On a kubelet an empty `HOME` counts as none, and so becomes the user's own.
        env.retain(|name, value| *name != "HOME" || !value.is_empty());
        if self.lacks_home {
            env.entry("HOME").or_insert_with(|| "/".into());
        }
        env
    }

    fn namespace_owner(&self) -> &Inspected {
        self.holder.unwrap_or(self.infra)
    }

    fn namespaces(&self, names: &Names) -> Value {
        let workload = self.workload;
        let join = |name: &str| json!({ "nsmode": "container", "value": name });
        let shared = |host: bool| if host { json!({ "nsmode": "host" }) } else { join(&self.namespace_owner().id) };
        let pid = match self.target_pid {
            _ if workload.host_pid => json!({ "nsmode": "host" }),
            _ if workload.share_processes => join(&names.reaper()),
            // By path, since Podman restarts a container that another one is said to depend on.
            Some(pid) => json!({ "nsmode": "path", "value": format!("/proc/{pid}/ns/pid") }),
            None => json!({ "nsmode": "private" }),
        };
        let aliases = workload.host_aliases.iter().filter(|_| !self.has_hosts_file());
        let aliases = aliases.flat_map(|(ip, names)| names.iter().map(move |name| format!("{name}:{ip}")));
        // Podman overwrites HOSTNAME in a container that joins another's UTS namespace.
        let keeps_variable = !workload.host_network && self.env().contains_key("HOSTNAME");
        json!({
            "hostname": keeps_variable.then_some(&workload.hostname),
            "netns": shared(workload.host_network),
            "utsns": if keeps_variable { json!({ "nsmode": "private" }) } else { shared(workload.host_network) },
            "ipcns": shared(workload.host_ipc),
            "pidns": pid,
            "userns": shared(self.holder.is_none()),
            "use_image_hosts": self.has_hosts_file(),
            "hostadd": aliases.collect::<Vec<_>>(),
        })
    }

    /// Release 0.1.0 left that to Podman for a pod on the host's network, and such a pod may still run.
    fn has_hosts_file(&self) -> bool {
        !self.workload.host_network || layout::on_host(self.infra, layout::MACHINE_HOSTS).is_some()
    }

    fn propagation(&self, mount: &Mount) -> &'static str {
        match pods::mount_propagation(&self.workload.id.uid, &self.container.name, &mount.path) {
            Some(pods::Propagation::HostToContainer) => "rslave",
            Some(pods::Propagation::Bidirectional) => "rshared",
            Some(pods::Propagation::Private) | None => PRIVATE,
        }
    }

    fn mounts(&self) -> Vec<Value> {
        let Self { workload, container, .. } = *self;
        let message = layout::message(&container.name, self.number);
        let (prober, read_only_root) = (layout::prober(&container.name), container.security.read_only_root);
        let provided = [
            (self.has_hosts_file(), layout::HOSTS, "/etc/hosts", false),
            (!workload.host_network, layout::HOSTNAME, "/etc/hostname", read_only_root),
            (network::own_resolver(workload).is_some(), layout::RESOLV_CONF, "/etc/resolv.conf", read_only_root),
            (!container.termination_message_path.is_empty(), &message, &container.termination_message_path, false),
            (self.has_prober, &prober, layout::PROBER_IN_CONTAINER, true),
        ];
        let provided = provided.into_iter().filter(|(wanted, ..)| *wanted).filter_map(|(_, path, at, read_only)| {
            Some((clean(at), (Bind::from(layout::on_host(self.infra, path)?), read_only, PRIVATE)))
        });
        // Podman 5 makes /dev/shm read-only along with the root, unless it is a mount like any other.
        let shm = if workload.host_ipc {
            Some("/dev/shm".to_owned())
        } else {
            self.namespace_owner().oci_config_path.strip_suffix("config.json").map(|bundle| format!("{bundle}shm"))
        };
        let shm = shm.filter(|_| read_only_root);
        let provided = provided.chain(shm.clone().map(|shm| ("/dev/shm".into(), (shm.into(), false, PRIVATE))));
        let asked = container.mounts.iter().zip(self.sources);
        let asked = asked
            .map(|(mount, source)| (clean(&mount.path), (source.clone(), mount.read_only, self.propagation(mount))));
        // Podman refuses two mounts in one place; the pod's own wins.
        let mounts: BTreeMap<_, _> = provided.chain(asked).collect();
        let bind = |(destination, (Bind { source, options }, read_only, propagation))| {
            let mut options = [strings(["rbind", propagation, if read_only { "ro" } else { "rw" }]), options].concat();
            // The shared memory belongs to the pod's users already.
            if self.holder.is_some() && Some(&source) != shm.as_ref() {
                options.push("idmap".into());
            }
            json!({ "type": "bind", "source": source, "destination": destination, "options": options })
        };
        // In a user namespace that it only joins, Podman would bind the machine's /sys, with the machine's interfaces.
        let own_sys = (self.holder.is_some() && !mounts.contains_key("/sys")).then(|| {
            let options = ["nosuid", "noexec", "nodev", "ro"];
            json!({ "type": "sysfs", "source": "sysfs", "destination": "/sys", "options": options })
        });
        mounts.into_iter().map(bind).chain(own_sys).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::MountedVolume;
    use crate::translate::image::ImageConfig;

    fn spec(container: &Container) -> Value {
        let mounts = vec![MountedVolume { source: "/disk".into(), destination: layout::DISK.into() }];
        let config = ImageConfig { user: String::new(), env: Some(strings(["A=image", "B=x=y"])) };
        let instance = Instance {
            workload: &testing::workload(),
            container,
            number: 2,
            infra: &Inspected { mounts, ..Inspected::default() },
            holder: None,
            image: &LocalImage { config, ..LocalImage::default() },
            sources: &["/source".to_owned().into()],
            target_pid: None,
            seccomp_dir: "",
            log_limit: 0,
            machine_memory: None,
            has_prober: false,
            lacks_home: false,
            confinement: None,
            default_capabilities: &[],
            devices: &[],
        };
        instance.spec()
    }

    #[test]
    fn arguments_alone_keep_the_images_entrypoint() {
        let spec = spec(&Container { args: strings(["-v"]), ..testing::container("main") });
        assert_eq!((&spec["entrypoint"], &spec["command"]), (&Value::Null, &json!(["-v"])));
    }

    #[test]
    fn the_environment_is_the_images_and_the_pods_taken_literally() {
        let env = vec![EnvVar { name: "A".into(), value: EnvValue::Plain("$HOME *".into()) }];
        let spec = spec(&Container { env, ..testing::container("main") });
        assert_eq!(spec["env"], json!({ "PATH": DEFAULT_PATH, "A": "$HOME *", "B": "x=y" }));
    }

    #[test]
    fn an_empty_home_is_left_for_the_runtime_to_fill_in() {
        let env = vec![EnvVar { name: "HOME".into(), value: EnvValue::Plain(String::new()) }];
        assert_eq!(spec(&Container { env, ..testing::container("main") })["env"].get("HOME"), None);
    }

    #[test]
    fn a_mount_of_the_pods_replaces_a_provided_file() {
        let spec = spec(&Container {
            mounts: vec![Mount { path: "etc/hosts".into(), read_only: true, ..Mount::default() }],
            termination_message_path: "/dev/termination-log".into(),
            ..testing::container("main")
        });
        let sources: Vec<_> = spec["mounts"].as_array().unwrap().iter().map(|mount| &mount["source"]).collect();
        assert_eq!(sources, ["/disk/instances/main_2/message", "/disk/network/hostname", "/source"]);
    }
}
