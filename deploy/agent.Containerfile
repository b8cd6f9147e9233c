# From the repository's root: podman build -f deploy/agent.Containerfile -t davit-agent .
ARG RUST_IMAGE=rust:1.96-trixie

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY guests .
RUN target=$(rustc --print host-tuple) && \
    RUSTFLAGS="-Ctarget-feature=+crt-static -Crelocation-model=static" \
    cargo build --locked --profile=native --package=davit-agent --target="$target" --target-dir=/build && \
    cp "/build/$target/native/davit-agent" /

FROM scratch
COPY --from=build /davit-agent /davit-agent
ENTRYPOINT ["/davit-agent"]
