name: an instance runs once, wherever its start was cut off
define:
  - &marks {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: u1, davit.dev/attempt: "0"}
  - &start {workload: {id: {uid: u1}}, container: {image: "app:1", command: [run]}}
  - &pod
    request: GET /v4.0.0/libpod/pods/davit_u1_0/json
    reply: {json: {Labels: *marks, Containers: [{Id: c1, Name: davit_u1_0_main_0, State: created}]}}
  - &infra
    request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json
    reply: {json: {Id: infra, State: {Status: running}, Mounts: [{Source: /disk, Destination: /pod}]}}
  - &unstarted {request: GET /v4.0.0/libpod/containers/c1/json, reply: {json: {Id: c1, State: {Status: created}}}}
  - &started
    request: GET /v4.0.0/libpod/containers/c1/json
    reply: {json: {Id: c1, State: {Status: running, StartedAt: "2024-01-01T00:00:01Z"}}}
  - &no-message {request: HEAD /v4.0.0/libpod/containers/davit_u1_0_infra/archive, reply: {status: 404}}
steps:
  - call: workloads.observe
    with: {ids: [{uid: u1}]}
    http: [*pod, *infra, *unstarted, *no-message]
    result: [{ok: {containers: [{state: {waiting: {reason: ""}}}]}}]
  # The earlier start arrives while this one waits.
  - call: containers.start
    with: *start
    http: [*pod, *unstarted, *no-message, *started, *pod, *infra, *started]
    result: {report: {containers: [{state: {running: "2024-01-01T00:00:01Z"}}]}}
  # It never arrives, so the container is replaced. That one's command is missing.
  - call: containers.start
    with: *start
    http:
      - *pod
      - *unstarted
      - *no-message
      - *unstarted
      - {request: DELETE /v4.0.0/libpod/containers/c1, query: {force: null}}
      - *infra
      - {request: "GET /v4.0.0/libpod/images/docker.io/library/app:1/json", reply: {json: {Id: abc}}}
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: amd64, cpus: 1, memTotal: 1, security: {rootless: false}}}}
      - request: PUT /v4.0.0/libpod/containers/infra/archive
      - request: POST /v4.0.0/libpod/containers/create
        json:
          name: davit_u1_0_main_0
          labels: *marks
          entrypoint: [run]
          netns: {nsmode: container, value: infra}
          log_configuration: {path: /disk/instances/main_0/log, size: 52428800}
        reply: {status: 201, json: {Id: c2}}
      - {request: POST /v4.0.0/libpod/containers/c2/start, reply: {status: 500, json: {message: run is not found}}}
      - {request: GET /v4.0.0/libpod/containers/c2/json, reply: {json: {State: {Status: created}}}}
      - {request: PUT /v4.0.0/libpod/containers/infra/archive, body: {$contains: run is not found}}
    error: {reason: StartError, message: run is not found}
---
name: the image's stop signal is sent, and a container that has just ended is no error
steps:
  - call: containers.signal
    with: {id: {uid: u1}, instance: 2}
    http:
      - request: GET /v4.0.0/libpod/containers/davit_u1_0_main_2/json
        reply: {json: {Id: c1, State: {Status: running}, Config: {StopSignal: 3}}}
      - {request: POST /v4.0.0/libpod/containers/c1/kill?signal=3, reply: {status: 500}}
      - {request: GET /v4.0.0/libpod/containers/c1/json, reply: {json: {State: {Status: exited}}}}
---
name: a pull sends its credential, and its failure comes in the body of a 200
steps:
  - call: containers.pull-image
    with: {image: nginx, credential: {username: u, password: p}}
    http:
      - {request: "GET /v4.0.0/libpod/images/docker.io/library/nginx:latest/json", reply: {status: 404}}
      - request: POST /v4.0.0/libpod/images/pull?reference=docker.io/library/nginx:latest
        query: {tlsVerify: null}
        headers: {x-registry-auth: eyJwYXNzd29yZCI6InAiLCJ1c2VybmFtZSI6InUifQ==}
        reply: {body: [{json: {stream: Trying}}, "\n", {json: {error: "manifest unknown\n"}}, "\n"]}
    error: {message: manifest unknown}
---
name: the images that keep finished pods' logs can be neither run nor replaced
steps:
  - call: containers.find-image
    with: {image: "localhost/davit-finished:davit_u1_0"}
    error: {kind: invalid}
  - call: containers.pull-image
    with: {image: "localhost/davit-finished:davit_u1_0"}
    error: {kind: invalid}
