name: davit
channels: [conda-forge]
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
  - just
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-helm
  - etcd
  - coredns=1.8.4
  - podman=5.8.2
  - nomad=1.11.3
  - oras=1.2.3
  - cosign=3.0.4
  - python=3.12
  - pip
  - shellcheck
