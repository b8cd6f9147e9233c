"""`./dev cgroup-v2`: a virtual machine with cgroup v2, for a machine that has v1."""
