name: a failed update matters only while its container runs
define:
  - &sizes {id: {uid: u1}, containers: [{name: main, instance: 2, requests: {cpu: 500}, limits: {cpu: 1000, memory: 4096}}]}
  - &update
    request: POST /v4.0.0/libpod/containers/davit_u1_0_main_2/update
    json: {cpu: {shares: 512, quota: 100000, period: 100000}, memory: {limit: 4096, swap: 4096}}
    reply: {status: 500, json: {message: runc failed}}
  - &inspect GET /v4.0.0/libpod/containers/davit_u1_0_main_2/json
steps:
  - call: resize.apply
    with: *sizes
    http:
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: amd64, cpus: 1, memTotal: 1, security: {rootless: false}}}}
      - *update
      - {request: *inspect, reply: {json: {State: {Status: running}}}}
    error: {kind: unavailable, message: {$contains: runc failed}}
  - call: resize.apply
    with: *sizes
    http: [*update, {request: *inspect, reply: {json: {State: {Status: exited}}}}]
    result: done
---
name: a Podman that makes no cgroups cannot resize
steps:
  - call: resize.apply
    with: {containers: [{name: main}]}
    http:
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: amd64, cpus: 1, memTotal: 1, security: {rootless: true}}}}
    result: {infeasible: {$contains: cgroup v2}}
