//! Converts between `davit-model`'s plain types and the ones that are generated from `wit/types.wit`.
//!
//! Every field and case is named here, so the build fails if the two ever differ.

use crate::bindings::exported::{images, io_stats, placement, resize, usage, users, volumes};
use crate::bindings::wit::types as wit;

/// Turns a value into its counterpart on the other side of the sandbox.
pub(crate) trait Convert {
    type Output;

    fn convert(self) -> Self::Output;
}

/// Converts a value that the caller keeps.
pub(crate) fn to_wit<T: ToOwned<Owned: Convert> + ?Sized>(value: &T) -> <T::Owned as Convert>::Output {
    value.to_owned().convert()
}

impl<T: Convert> Convert for Option<T> {
    type Output = Option<T::Output>;

    fn convert(self) -> Self::Output {
        self.map(T::convert)
    }
}

impl<T: Convert> Convert for Vec<T> {
    type Output = Vec<T::Output>;

    fn convert(self) -> Self::Output {
        self.into_iter().map(T::convert).collect()
    }
}

impl<T: Convert, E: Convert> Convert for Result<T, E> {
    type Output = Result<T::Output, E::Output>;

    fn convert(self) -> Self::Output {
        self.map(T::convert).map_err(E::convert)
    }
}

/// For types that are the same on both sides.
macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Convert for $type {
            type Output = Self;

            fn convert(self) -> Self {
                self
            }
        }
    )*};
}

macro_rules! enums {
    ($($name:ident $cases:tt)*) => {$(
        enums!(@from davit_model to wit, $name $cases);
        enums!(@from wit to davit_model, $name $cases);
    )*};
    (@from $source:ident to $target:ident, $name:ident { $($case:ident $(($value:ident))?),* }) => {
        impl Convert for $source::$name {
            type Output = $target::$name;

            fn convert(self) -> Self::Output {
                match self {
                    $(Self::$case $(($value))? => $target::$name::$case $(($value.convert()))?,)*
                }
            }
        }
    };
}

/// The fields before the semicolon are moved as they are, and those after it are converted.
macro_rules! records {
    ($($name:ident $fields:tt)*) => {$(
        records!(@from davit_model to wit, $name $fields);
        records!(@from wit to davit_model, $name $fields);
    )*};
    (@from $source:ident to $target:ident, $name:ident { $($plain:ident),* $(; $($nested:ident),*)? }) => {
        impl Convert for $source::$name {
            type Output = $target::$name;

            fn convert(self) -> Self::Output {
                $target::$name { $($plain: self.$plain,)* $($($nested: self.$nested.convert(),)*)? }
            }
        }
    };
}

unchanged!((), u16, i32, u64, String, (u16, String));

enums! {
    ErrorKind { Invalid, Unsupported, NoCapacity, Throttled, Unavailable, Denied, UnknownOutcome }
    RestartPolicy { Always, OnFailure, Never }
    PullPolicy { Always, IfNotPresent, Never }
    Role { App, Init, Sidecar, Ephemeral }
    WorkloadState { Pending, Active, Stopped }
    SettingKind { Text, Integer, Number, Boolean, Path }
    Signal { Terminate, Kill }
    InstanceState { Creating, Running, Deleting }
    EnvValue { Plain(plain), Secret(secret), PodIp }
    ProbeAction { Exec(exec), HttpGet(http_get), Tcp(tcp), Grpc(grpc) }
    VolumeSource { Files(files), EmptyDir(empty_dir), HostPath(host_path), Other(other) }
    ContainerState { Waiting(waiting), Running(running), Terminated(terminated) }
}

records! {
    Error { reason, message, retry_after_ms; kind }
    WorkloadId { uid, attempt, namespace, name, handle }
    EnvVar { name; value }
    RegistryCredential { server, username, password }
    Mount { volume, path, sub_path, read_only }
    Port { name, container_port, host_port, host_ip, protocol }
    HttpGet { scheme, host, port, path, headers }
    Probe { initial_delay_seconds, period_seconds, timeout_seconds, success_threshold, failure_threshold; action }
    Security {
        run_as_user, run_as_group, groups, privileged, no_new_privileges, read_only_root, add_capabilities,
        drop_capabilities, seccomp
    }
    Container {
        name, image, command, args, working_dir, requests, limits, stdin, tty, termination_message_path, target; role,
        pull_policy, credentials, env, mounts, ports, security, liveness, readiness
    }
    File { path, content, mode, uid, gid, secret }
    EmptyDir { in_memory, size_limit }
    HostPath { path, kind }
    OtherVolume { kind, json, secret }
    Volume { name; source }
    Dns { servers, searches, options }
    Workload {
        created, labels, annotations, grace_seconds, deadline_seconds, hostname, domain, host_aliases, host_network,
        host_pid, host_ipc, share_processes, sysctls, fs_group; id, restart_policy, containers, volumes, dns
    }
    Waiting { reason, message }
    Termination { exit_code, reason, message, started, finished }
    ContainerReport { name, instance, id, image, image_id, started, ready; state, previous }
    Report { reason, message, ips, handle, recheck_ms; state, containers }
    Outcome { handle, again_ms; report }
    Setting { name, help, required, default, host_only, env, aliases; kind }
    Description { name, version, summary; settings }
    WantedCredential { kind, values, settings }
    WantedEndpoint { name, origin, methods, paths, requests_per_minute; credential }
    Polling { changing_ms, resting_ms, batch, per_minute }
    Profile { features, files, os, deduplicates, backend_restarts, backend_probes; endpoints, polling }
    Health { capacity, pod_networks, runtime, architecture }
    Image { id, user, size }
    LogRequest { container, instance, previous, timestamps, follow, tail, since, cursor }
    LogChunk { time, data }
    ContainerUsage { name, time, cpu_nanoseconds, working_set_bytes, memory_bytes, rss_bytes }
    InstanceFailure { code, message, out_of_resources }
    Instance { id; state, failure }
    NodeGroup { id, name, min, max, handle; instances }
    GroupListing { unreadable, gpu_label; groups }
    Growth { ; made, stopped_by }
    Taint { key, value, effect }
    NodeTemplate { labels, capacity, allocatable; taints }
}

records!(@from io_stats to davit_model, InterfaceUsage { name, time, rx_bytes, tx_bytes, rx_errors, tx_errors });
records!(@from io_stats to davit_model, DiskUsage { time, capacity_bytes, used_bytes, available_bytes });
records!(@from io_stats to davit_model, IoUsage { ; networks, disk });
records!(@from davit_model to resize, ContainerSize { name, instance, requests, limits });
enums!(@from resize to davit_model, ResizeOutcome { Done, InProgress, Deferred(why), Infeasible(why) });
records!(@from placement to davit_model, NodePlacement { labels; taints });
records!(@from users to davit_model, ContainerUser { uid, gid, groups });
records!(@from usage to davit_model, FileSystem { capacity_bytes, used_bytes, available_bytes, inodes, inodes_free });
records!(@from usage to davit_model, MachineMemory { capacity_bytes, available_bytes, used_bytes, rss_bytes });
records!(@from usage to davit_model, MachineUsage { time; disk, memory });
records!(@from usage to davit_model, FilesUsage { bytes, inodes });
records!(@from usage to davit_model, ContainerFiles { name; rootfs, logs });
records!(@from usage to davit_model, VolumeFiles { name; used, file_system });
records!(@from usage to davit_model, PodFiles { time; containers, volumes, ended, other });
records!(@from images to davit_model, UnusedImage { id, bytes, pulled, last_used });
records!(@from davit_model to volumes, VolumeRequest { name, claim, bytes, access_modes, parameters });
records!(@from volumes to davit_model, VolumeOutcome { bytes, again_ms });
