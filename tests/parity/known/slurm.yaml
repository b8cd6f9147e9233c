# Where the slurm provider differs from a kubelet. The form is that of podman.yaml.
- reason: The pod uses a feature that the provider lacks, and is refused by name.
  answers:
    - admission.host_port_taken:*
    - claims.*:*
    - mounts.propagation:*
    - network.host_port:*
    - runtime.no_processes_are_left_in_a_shared_namespace:*
    - security.host_processes:*
    - security.privileged:*
    - security.safe_sysctl:*
    - security.seccomp:*
    - security.shared_process_namespace:*
- reason: A container has one user and one group, which own all its files.
  answers:
    - accounts.groups_*:*
    - runtime.modes_of_volumes_with_a_group:main
    - runtime.working_directory_is_made:main
    - security.user_and_groups:*
    - streams.exec_arguments_and_context:context
    - volumes.fs_group:main
- reason: Apptainer lets no process gain privileges, so files' capabilities do nothing.
  answers: ["accounts.file_capability:*", "security.privilege_escalation:main"]
- reason: Apptainer adds the account to /etc/passwd and /etc/group, and makes no /dev/full.
  answers: ["runtime.accounts_are_left_alone:*", "runtime.standard_files:main"]
- reason: Slurm gives the whole job one set of limits, which cannot change.
  answers: ["resize.*:*", "runtime.cpu_shares_and_process_limit:*", "security.limits_reach_the_cgroup:main"]
- reason: Volumes are folders, with no size of their own and no sticky bit, and their use is not measured.
  answers:
    - runtime.modes_of_volumes:main
    - runtime.mounts_over_what_the_runtime_provides:main
    - storage.*:*
    - volumes.empty_dir_in_memory:main
- reason: A folder cannot be mounted over one of a ConfigMap's own files.
  answers: ["mounts.below_volumes_of_files:stopped"]
- reason: The whole pod is resolved once, before it is submitted, so one container's fault holds all of them.
  answers:
    - env.missing_*_key:waiting.conditions.PodReadyToStartContainers
    - env.missing_source_holds_only_its_container:stopped
    - env.resolved_again_at_each_start:after a restart
    - env.secret_arrives_after_the_pod:waiting.conditions.PodReadyToStartContainers
    - security.run_as_non_root:stopped
    - volumes.sub_path_with_an_unset_variable:status.conditions.PodReadyToStartContainers
- reason: A hostPath is checked on the compute node, once the pod has its network.
  answers: ["runtime.host_path_types:status.conditions.PodReadyToStartContainers"]
- reason: The cache knows images by their manifests' digests, not by their IDs.
  answers: ["images.named_by_*:stopped"]
- reason: Without the tunnel, a pod with a private network can reach no other.
  answers: ["network.pods_reach_each_other:stopped"]
- reason: Memory is added up from processes, so a file in /dev/shm that none has mapped is not counted.
  answers: ["node_api.resource_metrics:stopped", "node_api.stats_summary:stopped"]
- reason: The runner's TLS has no CBC cipher and no P-521 curve for key exchange or for TLS 1.2.
  answers: ["probed_servers.keys_and_curves:ready.p521-*", "probed_servers.only_a_cbc_cipher:*"]
- reason: An ephemeral container cannot see its target's processes.
  answers: ["restarts.debug_container_sees_its_target:first process"]
- reason: The node admits pods past its capacity. Slurm then queues each, which shows as a reason, or refuses it.
  answers:
    - admission.extended_resource_patched_into_the_node:beyond
    - admission.resource_that_the_node_does_not_list:phase
    - admission.sidecars_add_to_the_request:*
    - admission.too_much_*:*
- reason: Resources that are given for the whole pod are ignored, with a warning.
  answers: ["admission.pod_level_request:*"]
- reason: A pod on the host's network has its compute node's address, not Davit's.
  answers: ["network.host_network:address"]
