name: a scripted container runs, logs and exits by the clock
pods:
  u1:
    metadata:
      annotations: &script
        sim.davit.dev/run-time: 3s
        sim.davit.dev/exit-code: "7"
        sim.davit.dev/logs: "one\ntwo\nthree"
        sim.davit.dev/log-interval: 1s
    spec: {containers: [{name: main}]}
steps:
  - call: workloads.create
    with: {workload: &pod {id: {uid: u1}, annotations: *script}}
    result: {report: {state: active, containers: []}}
  - call: containers.start
    with: {workload: *pod}
    result: {report: {recheck-ms: 3000, containers: [{name: main, ready: true}]}}
  - advance: 1s
    call: logs.read
    with: {id: {uid: u1}, request: {tail: 1}}
    output: {logs: "two\n"}
  - call: logs.read
    with: {id: {uid: u1}, request: {follow: true}}
    output: {logs: "one\ntwo\nthree\n"}
  - call: workloads.observe
    with: {ids: [{uid: u1}]}
    result: [{ok: {recheck-ms: null, containers: [{state: {terminated: {exit-code: 7}}}]}}]
  - call: containers.start
    with: {workload: *pod, instance: 1}
  - call: logs.read
    with: {id: {uid: u1}, request: {instance: 0, previous: true}}
    output: {logs: "one\ntwo\nthree\n"}
  - call: workloads.delete
    with: {id: {uid: u1}}
  - call: workloads.observe
    with: {ids: [{uid: u1}]}
    result: [{ok: null}]
---
name: exec echoes, and needs a running container
steps:
  - call: workloads.create
  - call: containers.start
  - call: exec.run
    with: {command: [sh, -l], stdin: "typed\n"}
    output: {stdout: "sh -l\ntyped\n"}
    result: 0
  - call: exec.run
    with: {command: [exit, "3", it, broke]}
    output: {stderr: "it broke\n"}
    result: 3
  - call: containers.signal
    with: {signal: kill}
  - call: exec.run
    with: {command: ["true"]}
    error: {kind: invalid, message: container main is not running}
---
name: node groups are remembered from call to call
steps:
  - call: node-groups.grow
    with: {group: {id: small}, count: 2}
  - call: node-groups.remove
    with: {group: {id: small}, instance: "sim://small/1"}
  - call: node-groups.list
    result: {groups: [{id: small, max: 10, instances: [{id: "sim://small/2", state: running}]}, {id: large}]}
