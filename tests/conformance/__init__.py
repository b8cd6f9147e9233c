"""Runs Kubernetes' own end-to-end suite on Davit or on the real kubelet. See docs/conformance.md."""
