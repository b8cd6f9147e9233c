# With cgroup v1 a rootless Podman makes no cgroups, so it also differs in these.
- reason: Without cgroups there are no limits.
  answers:
    - security.limits_reach_the_cgroup:main
    - runtime.cpu_shares_and_process_limit:main
    - runtime.cpu_shares_and_process_limit:asks
    - phases.out_of_memory:*
- reason: Without cgroups there are no statistics.
  answers:
    - node_api.resource_metrics:stopped
    - node_api.stats_summary:stopped
    - storage.summary_has_the_use_of_files:stopped
- reason: Without cgroups a container cannot be paused, which a sibling's subPath needs.
  answers: ["runtime.sub_paths_that_another_container_made:stopped", "mounts.below_volumes_of_files:stopped"]
- reason: Without cgroups nothing finds the processes that a container leaves in a shared namespace.
  answers: ["runtime.no_processes_are_left_in_a_shared_namespace:left"]
- reason: Without cgroups a resize is infeasible.
  answers: ["resize.*"]
