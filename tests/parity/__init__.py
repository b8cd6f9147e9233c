"""Puts the same manifests and commands to a node that were put to a real kubelet, and compares what a user sees."""
