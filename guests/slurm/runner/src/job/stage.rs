//! Laying out an instance's files on the compute node, and Apptainer's command for it.
//!
//! None of a pod's text goes on that command line, but for plain mount paths at a site without user namespaces.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use command_fds::{CommandFdExt, FdMapping};
use davit_slurm_protocol::spec::{Container, Mount, Pod, Source, is_plain_path};
use serde::{Deserialize, Serialize};

use super::network;
use super::scratch::Scratch;
use crate::container::{GREETING_FD, Launch, PRIVATE_DIR, StagedMount};
use crate::folder::{PodFolder, claim_data};
use crate::images::Found;
use crate::{command, failure, files};

pub const TERMINATION_LOG: &str = "termination-log";
const FABRIC: &str = "/dev/infiniband";
/// Slurm says in these which GPUs are the job's.
const GPU_VARIABLES: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// Each task has a user namespace of its own, and so cannot read another's memory or open its descriptors. These make
/// MPI libraries share memory through /dev/shm instead.
const SHARED_MEMORY_VARIABLES: [(&str, &str); 4] = [
    ("UCX_TLS", "^cma"),
    ("UCX_POSIX_USE_PROC_LINK", "n"),
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("FI_SHM_DISABLE_CMA", "1"),
];

/// Whether a variable is one by which a launcher tells a task its place.
fn is_for_tasks(name: &str) -> bool {
    ["SLURM_", "SLURMD_", "PMI_", "PMIX_", "OMPI_", "HYDRA_", "I_MPI_", "MPIR_"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// What to start. The tasks of a container that spans nodes read it from the pod's folder.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub container: Container,
    pub image: Found,
    pub ips: Vec<String>,
}

impl Plan {
    pub fn new(container: &Container, image: &Found, ips: &[String]) -> Self {
        let mut container = container.clone();
        container.image.logins.clear();
        // The host could not expand references to the pod's IP, which is known only now.
        let ip = ips.first().cloned().unwrap_or_default();
        let deferred = container.env.iter().filter(|(_, value)| value.is_none());
        let references: Vec<_> = deferred.map(|(name, _)| format!("$({name})")).collect();
        let values = container.env.iter_mut().map(|(_, value)| value.get_or_insert(ip.clone()));
        for text in values.chain(&mut container.command).chain(&mut container.args) {
            references.iter().for_each(|reference| *text = text.replace(reference, &ip));
        }
        Self { container, image: image.clone(), ips: ips.into() }
    }
}

struct Bind {
    source: PathBuf,
    mount: Mount,
}

/// Fills `dir`, and returns Apptainer's command.
pub fn prepare(spec: &Pod, folder: &PodFolder, scratch: &Scratch, plan: &Plan, dir: &Path) -> Result<Command> {
    let (runtime, mut container) = (&spec.runtime, plan.container.clone());
    files::remove_tree(dir)?;
    files::make_private_dir(&dir.join("layer"))?;
    let has_tasks = container.launcher.is_some();
    let hostname = if has_tasks { "" } else { spec.network.hostname.as_str() };

    let mut apptainer = command::apptainer(runtime);
    apptainer.current_dir("/").args(["exec", "--contain", "--cleanenv", "--no-eval", "--pwd=/"]);
    // The site's own mounts would show one pod the folders of all the others.
    apptainer.arg("--no-mount=bind-paths,hostfs,home,cwd,tmp");
    // MPI libraries tell a node's tasks apart by their process IDs.
    apptainer.args(if has_tasks { &[][..] } else { &["--pid", "--no-init", "--ipc"] });
    apptainer.args((has_tasks && Path::new(FABRIC).exists()).then(|| format!("--bind={FABRIC}")));
    apptainer.args(&container.gpu_option);
    // Apptainer would pass these on, with any password in them.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().to_lowercase().ends_with("_proxy")) {
        apptainer.env_remove(name);
    }
    apptainer.args((runtime.images.unpack && plan.image.path.is_file()).then_some("--unsquash"));
    if runtime.user_namespaces {
        apptainer.args(["--userns", "--overlay"]).arg(dir.join("layer"));
    } else {
        apptainer.args((!container.security.read_only_root).then_some("--writable-tmpfs"));
        apptainer.args((!hostname.is_empty()).then(|| format!("--hostname={hostname}")));
    }

    let mut binds = standard_binds(spec, scratch, plan, dir)?;
    for (number, mount) in container.mounts.iter().enumerate() {
        binds.retain(|standard| Path::new(&standard.mount.path) != Path::new(&mount.path));
        binds.push(volume_bind(spec, folder, scratch, mount, &dir.join(format!("copy-{number}")))?);
    }
    binds.sort_by_key(|bind| Path::new(&bind.mount.path).components().count());
    let (private, mut mounts) = (Path::new(PRIVATE_DIR), Vec::new());
    for (number, Bind { source, mount }) in binds.into_iter().enumerate() {
        let (link, staged) = (dir.join(format!("source-{number}")), private.join(format!("mounts/{number}")));
        symlink(source, &link)?;
        // Apptainer cannot make a mount point in /dev.
        if runtime.user_namespaces || mount.path.starts_with("/dev/") && mount.path != "/dev/shm" {
            apptainer.arg(mount_option(&link, &staged, mount.read_only)?);
            mounts.push(StagedMount { staged, sub_path: mount.sub_path, target: mount.path });
        } else {
            ensure!(mount.sub_path.is_empty(), "a subPath of this volume needs setting `user-namespaces`");
            apptainer.arg(mount_option(&link, &Path::new("/").join(&mount.path), mount.read_only)?);
        }
    }

    let of_job = std::env::vars().filter(|(name, _)| match has_tasks {
        _ if GPU_VARIABLES.contains(&name.as_str()) => container.gpu_option.is_some() || !runtime.options.is_empty(),
        true => is_for_tasks(name),
        false => false,
    });
    let defaults = SHARED_MEMORY_VARIABLES.into_iter().filter(|_| has_tasks && runtime.user_namespaces);
    let of_job = defaults.map(|(name, value)| (name.into(), value.into())).chain(of_job);
    container.env = of_job.map(|(name, value)| (name, Some(value))).chain(container.env.clone()).collect();
    let (config, user_namespaces) = (plan.image.config.clone(), runtime.user_namespaces);
    let launch = Launch { container, config, hostname: hostname.into(), user_namespaces, mounts };
    files::write_json(&dir.join("launch.json"), &launch)?;
    apptainer.arg(mount_option(&dir.join("launch.json"), &private.join("launch.json"), true)?);
    apptainer.arg(mount_option(&command::own_path()?, &private.join("runner"), true)?);
    symlink(&plan.image.path, dir.join("image"))?;
    apptainer.args(&runtime.options).arg(dir.join("image")).arg(private.join("runner")).arg("start");
    Ok(apptainer)
}

pub fn with_greeting(mut command: Command, socket: UnixStream) -> Result<Command> {
    command.fd_mappings(vec![FdMapping { parent_fd: socket.into(), child_fd: GREETING_FD }])?;
    Ok(command)
}

fn mount_option(source: &Path, target: &Path, read_only: bool) -> Result<OsString> {
    let [source, target] = [source, target].map(Path::to_string_lossy);
    if let Some(path) = [&source, &target].into_iter().find(|path| !is_plain_path(path)) {
        bail!("Apptainer cannot mount {path:?}, which holds a quote, a comma or a control character");
    }
    Ok(format!("--mount=type=bind,source={source},destination={target}{}", if read_only { ",ro" } else { "" }).into())
}

/// What a container runtime gives every container.
fn standard_binds(spec: &Pod, scratch: &Scratch, plan: &Plan, dir: &Path) -> Result<Vec<Bind>> {
    let bind = |source, path: &str| Bind { source, mount: Mount { path: path.into(), ..Mount::default() } };
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hostname = if spec.network.hostname.is_empty() { &machine } else { &spec.network.hostname };
    let texts = [
        ("hosts", "/etc/hosts", network::hosts_file(&spec.network, &plan.ips), 0o644),
        ("hostname", "/etc/hostname", format!("{hostname}\n"), 0o644),
        ("resolv.conf", "/etc/resolv.conf", network::resolv_conf(&spec.network), 0o644),
        (TERMINATION_LOG, &plan.container.termination_message_path, String::new(), 0o666),
    ];
    files::make_dir(&scratch.shared_memory(), 0o1777)?;
    let mut binds = vec![bind(scratch.shared_memory(), "/dev/shm")];
    for (name, path, text, mode) in texts.into_iter().filter(|(_, path, ..)| !path.is_empty()) {
        files::create(&dir.join(name), text.as_bytes(), mode)?;
        binds.push(bind(dir.join(name), path));
    }
    Ok(binds)
}

/// `spare` is a free path on the node's disk.
fn volume_bind(spec: &Pod, folder: &PodFolder, scratch: &Scratch, mount: &Mount, spare: &Path) -> Result<Bind> {
    let volume = spec.volumes.iter().find(|volume| volume.name == mount.volume).context("a mount has no volume")?;
    let source = match &volume.source {
        // A subPath gets no updates, and NFS would not keep a file that an update has removed.
        Source::Files if !mount.sub_path.is_empty() => {
            copy_tree(&folder.volume(&volume.name).join(&mount.sub_path), spare)?;
            return Ok(Bind {
                source: spare.into(),
                mount: Mount { sub_path: String::new(), read_only: true, ..mount.clone() },
            });
        }
        Source::Files => {
            return Ok(Bind { source: folder.volume(&volume.name), mount: Mount { read_only: true, ..mount.clone() } });
        }
        Source::HostPath { path, .. } => path.into(),
        Source::Claim { volume_dir, name } => claim_data(volume_dir, name),
        Source::EmptyDir { in_memory } => {
            let spans_nodes = spec.containers.iter().any(|container| container.launcher.is_some());
            let is_shared = spans_nodes && !in_memory;
            let dir = if is_shared { folder.volume(&volume.name) } else { scratch.empty_dir(&volume.name, *in_memory) };
            files::make_dir(&dir, if *in_memory { 0o1777 } else { 0o777 })?;
            dir
        }
    };
    Ok(Bind { source, mount: mount.clone() })
}

/// What is missing becomes an empty folder, as on a kubelet.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        return Ok(fs::copy(from, to).map(drop)?);
    }
    files::make_dir(to, 0o777)?;
    let mut entries = files::found(fs::read_dir(from))?.into_iter().flatten();
    entries
        .try_for_each(|entry| entry.map_err(Into::into).and_then(|it| copy_tree(&it.path(), &to.join(it.file_name()))))
}

/// Makes or checks the container's `hostPath` volumes, as their types say.
pub fn check_host_paths(spec: &Pod, container: &Container) -> Result<()> {
    for volume in spec.volumes.iter().filter(|volume| container.mounts.iter().any(|mount| mount.volume == volume.name))
    {
        if let Source::HostPath { path, kind } = &volume.source {
            check_host_path(Path::new(path), kind).map_err(|error| {
                failure::waiting(
                    "FailedMount",
                    format!("MountVolume.SetUp failed for volume {:?} : {error:#}", volume.name),
                )
            })?;
        }
    }
    Ok(())
}

fn check_host_path(path: &Path, kind: &str) -> Result<()> {
    match kind {
        _ if path.exists() => {}
        "" | "DirectoryOrCreate" => files::make_dir(path, 0o755)?,
        "FileOrCreate" => drop(files::create(path, &[], 0o644)?),
        _ => {}
    }
    let (is_right, what): (fn(&fs::FileType) -> bool, _) = match kind {
        "Directory" | "DirectoryOrCreate" => (fs::FileType::is_dir, "directory"),
        "File" | "FileOrCreate" => (fs::FileType::is_file, "file"),
        "Socket" => (fs::FileType::is_socket, "socket file"),
        "CharDevice" => (fs::FileType::is_char_device, "character device"),
        "BlockDevice" => (fs::FileType::is_block_device, "block device"),
        _ => return Ok(()),
    };
    let found = path.metadata().is_ok_and(|it| is_right(&it.file_type()));
    ensure!(found, "hostPath type check failed: {} is not a {what}", path.display());
    Ok(())
}
