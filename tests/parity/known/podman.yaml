# Where Davit on Podman differs from the kubelet. Each entry has a `reason`, and under `answers` a list of
# CASE:ANSWER patterns (wildcards allowed), written as `./dev parity` prints them. docs/parity.md explains each.
- reason: Podman 4 does not record OOM kills, so they are inferred from exit code 137 under a memory limit.
  answers: ["runtime.exit_137_is_no_memory_kill:status.containerStatuses.limited.state.reason"]
- reason: Podman gives a working directory that it makes to the container's user, not to root.
  answers: ["runtime.working_directory_is_made:main"]
- reason: Podman cannot widen the bounding set of a user who is not root without making the capabilities effective.
  answers: ["security.default_capabilities:user", "accounts.file_capability:main"]
- reason: Podman's API cannot change the group of a symbolic link.
  answers: ["claims.fs_group_of_a_link:main"]
- reason: Podman 4 cannot open a subPath safely in a volume that other pods can write to.
  answers: ["claims.sub_paths:stopped"]
- reason: Davit's TLS library has no CBC ciphers, and the probe's event says so.
  answers: ["probed_servers.only_a_cbc_cipher:ready.main"]
