name: a half-made workload is absent until create completes it, and is then left alone
define:
  - &marks {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: u1, davit.dev/attempt: "0"}
  - &pod-exists
    request: POST /v4.0.0/libpod/pods/create
    json: {name: davit_u1_0, labels: *marks}
    reply: {status: 409, json: {cause: pod already exists}}
  - &half-made
    request: GET /v4.0.0/libpod/pods/davit_u1_0/json
    reply: {json: {Labels: *marks, Containers: [{Id: old, Name: davit_u1_0_setup, State: running}]}}
  - &made
    request: GET /v4.0.0/libpod/pods/davit_u1_0/json
    reply: {json: {Labels: *marks, Containers: [{Id: new, Name: davit_u1_0_infra, State: running}]}}
  - &infra {json: {Id: new, State: {Status: running}, NetworkSettings: {Networks: {podman: {IPAddress: 10.88.0.7}}}}}
steps:
  - call: workloads.observe
    with: {ids: [{uid: u1}]}
    http:
      - *half-made
      - {request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json, reply: {status: 404}}
    result: [{$exactly: {ok: null}}]
  - call: workloads.create
    with: {workload: {id: {uid: u1}}}
    http:
      - *pod-exists
      - *half-made
      - request: DELETE /v4.0.0/libpod/containers/old?force=true
      - {request: POST /v4.0.0/libpod/volumes/create, json: {Labels: *marks}, reply: {status: 500}}
      - request: GET /v4.0.0/libpod/volumes/davit_u1_0/json
        reply: {json: {Name: davit_u1_0, Labels: *marks, Mountpoint: /disk}}
      - request: POST /v4.0.0/libpod/containers/create
        json: {name: davit_u1_0_setup, pod: davit_u1_0, labels: *marks, rootfs: /disk, hostname: web}
        reply: {status: 201, json: {Id: new}}
      - {request: POST /v4.0.0/libpod/containers/new/start, reply: {status: 204}}
      - {request: GET /v4.0.0/libpod/containers/new/json, reply: *infra}
      - {request: PUT /v4.0.0/libpod/containers/new/archive?path=/, body: {$contains: "10.88.0.7\tweb\n"}}
      - {request: POST /v4.0.0/libpod/containers/new/rename?name=davit_u1_0_infra, reply: {status: 204}}
    result: {handle: null, report: {state: active, ips: [10.88.0.7]}}
  - call: workloads.create
    with: {workload: {id: {uid: u1}}}
    http:
      - *pod-exists
      - *made
      - *made
      - {request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json, reply: *infra}
    result: {report: {state: active, ips: [10.88.0.7]}}
---
name: a dead infra container stops the workload, and a failure is never absence
steps:
  - call: workloads.observe
    with: {ids: [{uid: u1}, {uid: u2}]}
    http:
      - request: GET /v4.0.0/libpod/pods/davit_u1_0/json
        reply:
          json:
            Labels: {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: u1, davit.dev/attempt: "0"}
            Containers:
              - {Id: ten, Name: davit_u1_0_main_10, State: exited}
              - {Id: nine, Name: davit_u1_0_main_9, State: exited}
      - {request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json, reply: {json: {State: {Status: exited}}}}
      - request: GET /v4.0.0/libpod/containers/ten/json
        reply:
          json:
            Id: ten
            State: {Status: exited, ExitCode: 3, StartedAt: "2024-01-01T00:00:01Z", FinishedAt: "2024-01-01T00:00:02Z"}
      - request: HEAD /v4.0.0/libpod/containers/davit_u1_0_infra/archive?path=/pod/instances/main_10/message
        reply: {status: 404}
      - {request: GET /v4.0.0/libpod/pods/davit_u2_0/json, reply: {status: 500, json: {message: database is locked}}}
    result:
      - ok:
          state: stopped
          containers:
            - {name: main, instance: 10, id: "podman://ten", state: {terminated: {exit-code: 3, finished: "2024-01-01T00:00:02Z"}}}
      - err: {kind: unavailable}
---
name: a leftover volume is listed and deleted, and another cluster's objects are not
define:
  - &ours {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: u1, davit.dev/attempt: "0"}
  - &theirs {<<: *ours, davit.dev/cluster: another}
  - &volumes
    request: GET /v4.0.0/libpod/volumes/json
    reply:
      json:
        - {Name: davit_u1_0_files, Labels: *ours}
        - {Name: davit_u1_1, Labels: {<<: *ours, davit.dev/attempt: "1"}}
        - {Name: davit_u1_0, Labels: *theirs}
steps:
  - call: workloads.list
    http:
      - request: GET /v4.0.0/libpod/pods/json
        reply: {json: [{Name: davit_u2_0, Labels: {<<: *theirs, davit.dev/uid: u2}}]}
      - {request: GET /v4.0.0/libpod/images/json, reply: {json: []}}
      - *volumes
    result: [{uid: u1, attempt: 0}, {uid: u1, attempt: 1}]
  - call: workloads.delete
    with: {id: {uid: u1}}
    http:
      - {request: GET /v4.0.0/libpod/pods/davit_u1_0/json, reply: {json: {Labels: *theirs}}}
      - *volumes
      - {request: DELETE /v4.0.0/libpod/volumes/davit_u1_0_files?force=true, reply: {status: 404}}
      - {request: GET /v4.0.0/libpod/images/localhost/davit-finished:davit_u1_0/json, reply: {status: 404}}
---
name: with no free lock, a create leaves nothing and the check fails until something is deleted
define:
  - &marks {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: u1, davit.dev/attempt: "0"}
  - &networks {request: GET /v4.0.0/libpod/networks/json, reply: {json: []}}
  - &pod {request: GET /v4.0.0/libpod/pods/davit_u1_0/json, reply: {json: {Labels: *marks}}}
  - &no-lock {kind: no-capacity, message: {$contains: num_locks}}
steps:
  - call: workloads.create
    with: {workload: {id: {uid: u1}}}
    http:
      - {request: POST /v4.0.0/libpod/pods/create, reply: {status: 201}}
      - {request: POST /v4.0.0/libpod/volumes/create, reply: {json: {Name: davit_u1_0, Mountpoint: /disk}}}
      - request: POST /v4.0.0/libpod/containers/create
        reply: {status: 500, json: {message: "allocating lock for new container: allocation failed; exceeded num_locks (2048)"}}
      - *pod
      - request: DELETE /v4.0.0/libpod/pods/davit_u1_0
      - {request: GET /v4.0.0/libpod/volumes/json, reply: {json: [{Name: davit_u1_0, Labels: *marks}]}}
      - request: DELETE /v4.0.0/libpod/volumes/davit_u1_0
    error: *no-lock
  - call: provider.check
    http:
      - *networks
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: arm64, cpus: 4, memTotal: 1024, security: {rootless: false}}}}
    error: *no-lock
  - call: workloads.delete
    with: {id: {uid: u1}}
    http:
      - *pod
      - request: DELETE /v4.0.0/libpod/pods/davit_u1_0
      - {request: GET /v4.0.0/libpod/volumes/json, reply: {json: []}}
      - {request: GET /v4.0.0/libpod/images/localhost/davit-finished:davit_u1_0/json, reply: {status: 404}}
  - call: provider.check
    http: [*networks]
