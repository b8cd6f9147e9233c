# Where the kubernetes provider, in front of a kubelet, differs from that kubelet. The form is that of podman.yaml.
- reason: Only the remote kubelet's warnings are passed on, each once.
  answers:
    - deletion.post_start_failure:events.*
    - images.always_pulls_what_is_present:events.*
    - images.pull_error_then_back_off:events.*
    - images.pull_error_then_back_off:failures
    - images.pull_if_not_present:*
    - init.crash_loop:events.*
    - phases.running:events.Pulled
    - probes.*:event*
    - probes.start_up_probe_holds_the_others:stopped
    - resize.restart_policy_and_downward_api:events.*
    - restarts.crash_loop:events.*
    - restarts.image_edit:events.*
    - storage.*_limit:events.Killing
- reason: The node's own capacity never binds, so the fit check refuses the pod, in its own words.
  answers:
    - admission.pod_level_request:*
    - admission.sidecars_add_to_the_request:*
    - admission.too_much_*:*
    - resize.deferred_until_there_is_room:*
- reason: A kubelet ignores a resource that it does not list, but the remote scheduler would never place the pod.
  answers: ["admission.resource_that_the_node_does_not_list:phase"]
- reason: A resource that is patched into this Node is on no remote one.
  answers: ["admission.extended_resource_patched_into_the_node:within"]
- reason: The whole pod is resolved once, before it is sent, so one container's fault holds all of them.
  answers:
    - env.missing_*_key:waiting.conditions.PodReadyToStartContainers
    - env.missing_source_holds_only_its_container:stopped
    - env.resolved_again_at_each_start:after a restart
    - env.secret_arrives_after_the_pod:waiting.conditions.PodReadyToStartContainers
    - security.run_as_non_root:stopped
    - volumes.sub_path_with_an_unset_variable:status.conditions.PodReadyToStartContainers
- reason: The remote kubelet knows the pod by its remote name and namespace.
  answers:
    - init.crash_loop:status.*.state.message
    - network.host_name_and_subdomain:names
    - network.host_name_as_fqdn:main
    - restarts.crash_loop:status.*.state.message
    - restarts.start_error_backs_off:status.*.state.message
- reason: A token arrives as a Secret's file, which belongs to root and so must be readable by others.
  answers: ["volumes.fs_group:main", "volumes.token_with_an_audience:token.mode"]
- reason: An unset limit reads as the remote node's allocatable amount, not this node's.
  answers: ["env.unset_limit_is_the_nodes_allocatable:equal"]
- reason: A kubelet shows a back-off only at its next sync. The suite hurries that by editing the pod, which is not passed on.
  answers: ["init.crash_loop:stopped", "restarts.crash_loop:stopped", "restarts.start_error_backs_off:stopped"]
- reason: A ConfigMap arrives as a Secret, whose folder is in memory and so has the sticky bit.
  answers: ["runtime.modes_of_volumes*:main"]
- reason: A pending pod that is deleted ends with its conditions' reason as PodFailed, and its container has times.
  answers: ["deletion.pending_pod:status.conditions.*Ready", "deletion.pending_pod:times"]
- reason: A path on this cluster's machines means nothing in another cluster, so such a PersistentVolume is refused.
  answers: ["claims.*:*"]
- reason: The provider passes on only CPU and memory from the remote nodes' statistics.
  answers: ["storage.summary_has_the_use_of_files:*"]
- reason: A message about a resize begins with the remote node's name.
  answers: ["resize.larger_than_the_node:message", "resize.memory_limit_below_usage:message"]
