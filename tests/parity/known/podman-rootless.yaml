# Where a rootless Podman differs besides, in the form of podman.yaml. docs/providers/podman.md explains each.
- reason: What a rootless container mounts is passed on to neither the machine nor another container.
  answers: ["mounts.propagation:machine", "mounts.propagation:receiver"]
