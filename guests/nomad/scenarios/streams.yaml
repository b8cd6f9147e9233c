name: logs resume from a cursor, and exec carries a terminal
define:
  - &job
    request: GET /v1/job/davit-u1-0
    reply: {json: {ID: davit-u1-0, Stop: false, Status: running, Meta: {davit_cluster: test-cluster, davit_node: test-node}}}
  - &allocations {request: GET /v1/job/davit-u1-0/allocations, reply: {json: [{ID: a1}]}}
steps:
  - call: logs.read
    with: {id: {uid: u1}, request: {cursor: "[10, 20]"}}
    http:
      - *job
      - *allocations
      - {request: GET /v1/client/fs/logs/a1?task=main&type=stdout&offset=10, reply: {body: "out\n"}}
      - {request: GET /v1/client/fs/logs/a1?task=main&type=stderr&offset=20, reply: {body: "error\n"}}
    result: "[14, 26]"
    output: {logs: "out\nerror\n"}
  - call: exec.run
    with: {id: {uid: u1}, command: [sh, "a&b"], tty: true, resize: [[80, 24]]}
    http:
      - *job
      - *allocations
      - request: GET /v1/client/allocation/a1/exec?task=main&tty=true
        query: {command: '["sh","a&b"]'}
        reply:
          stream:
            - expect-json: {stdin: {close: true}}
            - expect-json: {tty_size: {width: 80, height: 24}}
            - send-text: '{"stdout":{"data":"aGk="}}'
            - send-text: '{"exited":true,"result":{}}'
            - hold
    result: 0
    output: {stdout: hi}
---
name: events name the pods whose jobs changed
steps:
  - call: watch.run
    http:
      - request: GET /v1/event/stream
        reply:
          stream:
            - send: "{}\n{\"Events\":[{\"Key\":\"davit-u-1-0\",\"FilterKeys\":null},{\"Key\":\"web\"}]}\n{\"Events\":"
            - send: "[{\"Key\":\"a1\",\"FilterKeys\":[\"davit-u2-3\",\"\"]}]}\n"
    output: {changed: [[], [u-1], [u2]]}
