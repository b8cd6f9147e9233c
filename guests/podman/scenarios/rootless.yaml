name: a controller that was not delegated is left out, and the limit on it gets a warning, as do Podman's own
steps:
  - call: containers.start
    with: {workload: {id: {uid: u1}}, container: {limits: {cpu: 500, memory: 1000}}}
    http:
      - request: GET /v4.0.0/libpod/pods/davit_u1_0/json
        reply:
          json: {Labels: {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: u1, davit.dev/attempt: "0"}}
      - request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json
        reply: {json: {Id: infra, State: {Status: running}}}
      - {request: "GET /v4.0.0/libpod/images/docker.io/library/busybox:1.36/json", reply: {json: {Id: abc}}}
      - request: GET /v4.0.0/libpod/info
        reply:
          json: {host: {arch: amd64, cpus: 1, memTotal: 1, cgroupControllers: [memory, pids], security: {rootless: true}}}
      - request: PUT /v4.0.0/libpod/containers/infra/archive
      - request: POST /v4.0.0/libpod/containers/create
        json: {resource_limits: {cpu: null, memory: {limit: 1000}}}
        reply: {status: 201, json: {Id: c, Warnings: [Your kernel does not support swap limit capabilities]}}
      - {request: POST /v4.0.0/libpod/containers/c/start, fail: {kind: unavailable, message: no room}}
    error: {message: no room}
    output:
      events:
        - {reason: FieldIgnored, message: {$contains: the cpu limit of container main is not enforced}}
        - {reason: PodmanWarning, container: main, warning: true, message: {$contains: swap limit}}
---
name: with cgroup v1 there are no statistics, which is no error
steps:
  - call: stats.read
    http: [{request: GET /v4.0.0/libpod/containers/stats, reply: {status: 409}}]
    result: [[]]
