#!/usr/bin/env bash
# Writes dist/davit-VERSION-TARGET.tar.gz for each architecture that is named, and dist/SHA256SUMS.
# Run it as `./dev dist`, which installs the cross-compiler and makes the debug build that this uses.
set -euo pipefail
cd "$(dirname "$0")/.."

host=$(rustc --print host-tuple)
static=-Ctarget-feature=+crt-static
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
unset DAVIT_BUNDLE

stage_shared_files() {
  target/debug/davit-componentize --out "$stage/providers"
  target/debug/davit manual "$stage/man/man1"
  cp LICENSE README.md deploy/Containerfile deploy/davit.service "$stage"
  mkdir -p "$stage/image/"{home,root/usr/bin,root/etc/ssl/certs}
  # For manifests that say `command: [virtual-kubelet]`.
  ln -s davit "$stage/image/root/usr/bin/virtual-kubelet"
  # Mozilla's authorities. This machine's own list may hold private ones.
  cp "$(rustc --print sysroot)/ssl/cacert.pem" "$stage/image/root/etc/ssl/certs/ca-certificates.crt"
}

# Both are static, so that they run on any distribution, and in an image that holds nothing else.
stage_programs() {
  local target=$1 options=() built=target/dist
  if [ "$target" != "$host" ]; then
    options=(--target "$target" --config "target.$target.linker='${target/-unknown/}-gcc'")
    built=target/$target/dist
  fi
  cargo rustc --locked --profile dist --package davit "${options[@]}" -- "$static"
  cp "$built/davit" "$stage"
  RUSTFLAGS="$static -Crelocation-model=static" cargo build --locked --manifest-path guests/Cargo.toml \
    --profile native --package davit-agent --target "$target" --target-dir target/guests/native "${options[@]:2}"
  cp "target/guests/native/$target/native/davit-agent" "$stage"
}

stage_shared_files
version=$(target/debug/davit --version | cut -d' ' -f2)
mkdir -p dist
for architecture; do
  target=$architecture-unknown-linux-gnu
  stage_programs "$target"
  chmod -R a+rX "$stage"
  (cd "$stage" && tar --create --gzip --owner=0 --group=0 -- *) >"dist/davit-$version-$target.tar.gz"
done
(cd dist && sha256sum -- *.tar.gz | tee SHA256SUMS)
