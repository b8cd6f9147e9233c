# Where Davit on Podman differs from the kubelet. Each entry has a `reason`, and under `answers` a list of
# CASE:ANSWER patterns (wildcards allowed), written as `./dev parity` prints them.
[]
