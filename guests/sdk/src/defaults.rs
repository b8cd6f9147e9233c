//! Defaults for the generated records, so that code names only the fields that it cares about.

use crate::*;

macro_rules! defaults {
    ($($record:ident { $($field:ident $(: $value:expr)?),+ })+) => {
        $(impl Default for $record {
            fn default() -> Self {
                Self { $($field: defaults!(@value $($value)?)),+ }
            }
        })+
    };
    (@value) => { Default::default() };
    (@value $value:expr) => { $value };
}

defaults! {
    WorkloadId { uid, attempt, namespace, name, handle }
    RegistryCredential { server, username, password }
    Mount { volume, path, sub_path, read_only }
    Port { name, container_port, host_port, host_ip, protocol: "TCP".into() }
    HttpGet { scheme: "http".into(), host, port, path: "/".into(), headers }
    Security {
        run_as_user, run_as_group, groups, privileged, no_new_privileges, read_only_root, add_capabilities,
        drop_capabilities, seccomp
    }
    Container {
        name, role: Role::App, image, pull_policy: PullPolicy::IfNotPresent, credentials, command, args, working_dir,
        env, mounts, ports, requests, limits, security, stdin, tty, termination_message_path, target, liveness, readiness
    }
    File { path, content, mode: 0o644, uid, gid, secret }
    EmptyDir { in_memory, size_limit }
    HostPath { path, kind }
    OtherVolume { kind, json, secret }
    Dns { servers, searches, options }
    Workload {
        id, created, labels, annotations, restart_policy: RestartPolicy::Never, grace_seconds: 30, deadline_seconds,
        containers, volumes, hostname, domain, host_aliases, dns, host_network, host_pid, host_ipc, share_processes,
        sysctls, fs_group
    }
    Waiting { reason, message }
    Termination { exit_code, reason, message, started, finished }
    ContainerReport {
        name, instance, id, image, image_id, state: ContainerState::Waiting(Waiting::default()), previous, started,
        ready
    }
    Report { state: WorkloadState::Pending, reason, message, ips, containers, handle, recheck_ms }
    Outcome { handle, again_ms, report }
    Description { name, version, summary, settings }
    Polling { changing_ms: 1_000, resting_ms: 30_000, batch: 1, per_minute }
    Profile { features, endpoints, files, os: "linux".into(), deduplicates, backend_restarts, backend_probes, polling }
    Health { capacity, pod_networks, runtime, architecture }
    NodePlacement { labels, taints }
    Image { id, user, size }
    LogRequest { container, instance, previous, timestamps, follow, tail, since, cursor }
    ContainerUsage { name, time, cpu_nanoseconds, working_set_bytes, memory_bytes, rss_bytes }
    VolumeRequest { name, claim, bytes, access_modes, parameters }
    VolumeOutcome { bytes, again_ms }
    InstanceFailure { code, message, out_of_resources }
    Instance { id, state: InstanceState::Creating, failure }
    NodeGroup { id, name, min, max, instances, handle }
    GroupListing { groups, unreadable, gpu_label }
    Growth { made, stopped_by }
    NodeTemplate { labels, taints, capacity, allocatable }
}
