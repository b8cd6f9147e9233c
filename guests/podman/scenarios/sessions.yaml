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
