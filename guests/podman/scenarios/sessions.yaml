name: exec relays both ways and returns the exit code
steps:
  - call: exec.run
    with: {id: {uid: u1}, command: [cat], stdin: hello}
    http:
      - request: POST /v4.0.0/libpod/containers/davit_u1_0_main_0/exec
        json: {Cmd: [cat], AttachStdin: true, Tty: false}
        reply: {status: 201, json: {Id: e1}}
      - request: POST /v4.0.0/libpod/exec/e1/start
        reply:
          stream:
            - expect: hello
            - expect-end
            - send: [{hex: "01000000 00000005"}, hel]
            - send: [lo, {hex: "02000000 00000004"}, oops]
      - {request: GET /v4.0.0/libpod/exec/e1/json, reply: {json: {Running: false, ExitCode: 3}}}
    result: 3
    output: {stdout: hello, stderr: oops}
---
name: a terminal starts at its size, and a command that is missing is an error
steps:
  - call: exec.run
    with: {id: {uid: u1}, command: [nope], tty: true, resize: [[100, 30]]}
    http:
      - {request: POST /v4.0.0/libpod/containers/davit_u1_0_main_0/exec, reply: {status: 201, json: {Id: e1}}}
      - request: POST /v4.0.0/libpod/exec/e1/start
        json: {Tty: true, w: 100, h: 30}
        reply: {body: "Error: runc: not found: OCI runtime error\n"}
      - {request: GET /v4.0.0/libpod/exec/e1/json, reply: {json: {Running: false, ExitCode: 127}}}
    error: {kind: invalid, message: "runc: not found: OCI runtime error"}
    output: {stdout: ""}
---
name: a container that has ended is never attached to, which would prepare it for another run
steps:
  - call: attach.run
    with: {id: {uid: u1}}
    http: [{request: GET /v4.0.0/libpod/containers/davit_u1_0_main_0/json, reply: {json: {State: {Status: exited}}}}]
    error: {message: container main is not running}
---
name: a probe's connection copies the relay in, and runs it again if it was being replaced
steps:
  - call: dial.run
    with: {id: {uid: u1}, ip: 10.0.0.2, port: 80, limit-ms: 1000, stdin: hi}
    http:
      - &infra
        request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json
        reply: {json: {Id: i1, State: {Status: running}}}
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: amd64, cpus: 1, memTotal: 1, security: {rootless: true}}}}
      - &absent {request: HEAD /v4.0.0/libpod/containers/i1/archive, reply: {status: 404}}
      - &copy {request: PUT /v4.0.0/libpod/containers/i1/archive}
      - &exec {request: POST /v4.0.0/libpod/containers/i1/exec, reply: {status: 201, json: {Id: e1}}}
      - request: POST /v4.0.0/libpod/exec/e1/start
        reply:
          stream:
            - &request {expect: {hex: "000003e8 0050 0a000002 00000000 00000000 00000000 00000000"}}
            - send: [{hex: "02000000 0000000e"}, text file busy]
      - *absent
      - *copy
      - *exec
      - request: POST /v4.0.0/libpod/exec/e1/start
        reply:
          stream:
            - *request
            - send: [{hex: "01000000 00000005 00 0002"}, ab]
            - expect: [{hex: "0002"}, hi, {hex: "0000"}]
            - send: [{hex: "01000000 00000005 0001"}, c, {hex: "0000"}]
            - hold
    output: {stdout: abc}
  # Only a refusal is the pod's fault.
  - call: dial.run
    with: &probe {id: {uid: u1}, ip: 10.0.0.2, port: 80, limit-ms: 1000}
    http:
      - *infra
      - *absent
      - *copy
      - *exec
      - request: POST /v4.0.0/libpod/exec/e1/start
        reply: {stream: [*request, {send: {hex: "01000000 00000001 6f"}}, hold]}
    error: {kind: invalid, message: connection refused}
  - call: dial.run
    with: *probe
    http: [{request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json, reply: {status: 400}}]
    error: {kind: unavailable}
