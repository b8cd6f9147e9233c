# Run these as `./dev RECIPE`, which first installs what they need.

set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

export PYTHONPATH := justfile_directory() / "tests"
workspaces := ". guests tests/guests"
measured := if env("DAVIT", "") == "" { justfile_directory() / "target/release/davit" } else { env("DAVIT") }

[private]
default:
    @just --list --unsorted

# Run a Deployment, a provider swap and an application with a Service and a volume on a throw-away cluster
demo: build
    @python -m playground.demo

# Start a local cluster with Davit nodes to play with; --slurm adds a Slurm site
up *arguments: build
    @python -m playground.cluster up "$@"

# Stop that cluster and remove all that ran on it
down:
    @python -m playground.cluster down

# Build target/debug/davit, and the providers into target/providers
build:
    @echo "==> Building Davit and its providers" >&2
    @cargo build --locked --workspace
    @target/debug/davit-componentize

# Run every lint and test, or only one provider's tests and scenarios
test provider="":
    @just {{ if provider == "" { "everything" } else { "provider " + quote(provider) } }}

# The end-to-end tests often wait, so the lints use the CPU that they leave.
[private]
everything: unit scenarios rogue
    #!/usr/bin/env bash
    set -euo pipefail
    report=$(mktemp)
    trap 'cat "$report"; rm "$report"' EXIT
    nice -n 19 just lint >"$report" 2>&1 &
    just --no-deps chaos-short
    just --no-deps e2e
    wait $!

[private]
provider name:
    @test -f "guests/$1/Cargo.toml" || { echo "There is no guests/$1. Choose from:" $(ls guests/*/Cargo.toml | cut -d/ -f2) >&2; exit 1; }
    cd "guests/$1" && cargo test --locked
    @test -x target/debug/davit -a -x target/debug/davit-componentize || just build
    @if test -d "guests/$1/scenarios"; then target/debug/davit-componentize "$1" && just play "$1"; fi

[private]
play name:
    target/debug/davit test "target/providers/$1.wasm" "guests/$1"/scenarios/*.yaml

# Run the Rust tests of the host and the guests
unit: build
    cargo test --locked --workspace
    cd guests && cargo test --locked --workspace

# Run every provider's scenarios in the real sandbox
scenarios: build
    @for folder in guests/*/scenarios; do just play "$(basename "$(dirname "$folder")")"; done

[private]
rogue: build
    @target/debug/davit-componentize --project tests/guests --out target/test-guests

# Run the end-to-end tests, or pytest with these arguments
e2e *arguments: build rogue
    pytest {{ if arguments == "" { "--numprocesses=2 --no-loadscope-reorder --durations=10 -m 'not long' tests/parity tests/e2e" } else { '"$@"' } }}

# Run the end-to-end tests that are too slow for `test`
e2e-long *arguments: build rogue
    pytest --numprocesses=2 --no-loadscope-reorder --durations=10 -m long "$@" tests/e2e

# Check formatting and lints in every language
lint:
    for folder in {{ workspaces }}; do (cd "$folder" && cargo fmt --all --check && cargo clippy --locked --workspace --all-targets -- -D warnings); done
    rustfmt --check --edition 2024 guests/podman/programs/*.rs guests/kubernetes/loader/main.rs
    cd tests && ruff format --check . && ruff check . && mypy
    ruff format --check --config tests/pyproject.toml examples && ruff check --config tests/pyproject.toml examples
    shellcheck dev .ci/run deploy/package.sh tests/cgroup_v2/init guests/azure-batch/src/runner.sh guests/podman/src/meter.sh host/submit/src/with_outputs.sh

# Format every language
fmt:
    for folder in {{ workspaces }}; do (cd "$folder" && cargo fmt --all); done
    rustfmt --edition 2024 guests/podman/programs/*.rs guests/kubernetes/loader/main.rs
    cd tests && ruff format . && ruff check --select I --fix .

# Compare Davit on Podman with a real kubelet (try --help)
parity *arguments: build
    @python -m parity "$@"

# Compare the kubernetes provider, in front of a real kubelet, with that kubelet alone
parity-kubernetes *arguments: build
    @python -m parity.remote "$@"

# Compare the slurm provider, in front of a real Slurm, with a kubelet
parity-slurm *arguments: build
    @python -m parity.slurm "$@"

# Run Kubernetes' own conformance specs, or those that match a pattern (try --help)
conformance *arguments: build
    @python -m conformance "$@"

# Have the real metrics-server drive a HorizontalPodAutoscaler
autoscaling *arguments: build
    @python -m autoscaling.programs
    pytest "$@" tests/autoscaling

# Run a sample, or this command, in a virtual machine with cgroup v2
cgroup-v2 *command: build
    @python -m cgroup_v2 "$@"

# Simulate a million schedules of faults, then kill a real Davit 200 times on Podman and 200 on Slurm
chaos *arguments: build
    DAVIT_SCHEDULES=1000000 cargo test --locked --release -p davit-lifecycle --test simulation
    @python -m chaos "$@"
    @python -m chaos --slurm "$@"

# Kill a real Davit 10 times, with every other kind of fault at least once
chaos-short: build
    @python -m chaos --kills=10 --seed=1

[private]
release:
    @test -n "${DAVIT:-}" || cargo build --locked --release --workspace

# Measure a release build beside an ideal kubelet and any others (try --help)
bench *arguments: release
    @DAVIT={{ quote(measured) }} python -m bench "$@"

# Measure the slurm provider's submissions, and its calls at rest (try --help)
bench-slurm *arguments: release
    @DAVIT={{ quote(measured) }} python -m bench.slurm "$@"

# Measure `davit submit` on sim beside the same Job made with kubectl (try --help)
bench-submit *arguments: release
    @DAVIT={{ quote(measured) }} python -m bench.submit "$@"

# Measure the tunnel beside `ssh -w` (try --help)
bench-tunnel *arguments: build
    cargo build --locked --release -p davit-network --example tunnel
    @python -m bench.tunnel "$@"

# Time a good tenant's pod starts beside a guest that spins and floods
neighbour *arguments: build rogue release
    @DAVIT={{ quote(measured) }} python -m isolation.neighbour "$@"

# Count the Azure reads of an aci node with 500 pods (try --help)
aci-budget *arguments: build
    @python -m aci_budget "$@"

# Regenerate the table in docs/features.md
features: build
    @python -m feature_table

# Write dist/davit-VERSION-TARGET.tar.gz and its checksum, for these architectures
dist *architectures="x86_64 aarch64": build
    deploy/package.sh {{ architectures }}

# Run real pods with each package, and the chart with the image
dist-test *arguments: dist
    pytest "$@" tests/package
