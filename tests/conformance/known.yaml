# Specs that are expected to fail. Each entry has a `reason`, the kinds of node to which it applies, and under `specs`
# a part of each name. docs/conformance.md lists the same.
- reason: It needs a kernel with dummy network interfaces.
  nodes: [kubelet, podman, kubernetes]
  specs: ["PrivilegedPod [NodeConformance] should enable privileged commands"]
- reason: It requests a resource that it patched into the local Node, and which no remote node has.
  nodes: [kubernetes]
  specs:
    - runs ReplicaSets to verify preemption running path
    - validates basic preemption works
    - validates lower priority pod preemption by critical pod
    - validates pod disruption condition is added to the preempted pod
- reason: The remote kubelet writes the remote namespace into the pod's domain name.
  nodes: [kubernetes]
  specs: [DNS should provide /etc/hosts entries for the cluster]
- reason: It expects an oom_score_adj of -997, which the provider does not set and the test machine allows no process.
  nodes: [kubelet, podman]
  specs: ["Guaranteed QoS pod, one container - increase CPU (NotRequired) & memory (RestartContainer)"]
