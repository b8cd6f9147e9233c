# Specs that are expected to fail. Each entry has a `reason`, the kinds of node to which it applies, and under `specs`
# a part of each name. docs/conformance.md lists the same.
- reason: It needs a kernel with dummy network interfaces.
  nodes: [kubelet, podman, kubernetes]
  specs: ["PrivilegedPod [NodeConformance] should enable privileged commands"]
