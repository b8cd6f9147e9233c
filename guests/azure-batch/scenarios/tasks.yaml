name: one list gives every state, and only a direct read shows that a task has gone
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: workloads.observe
    with:
      ids:
        - {uid: u1, handle: '{"job":"j","task":"a","inits":[],"apps":["main"],"restarts":false}'}
        - {uid: u2, handle: '{"job":"j","task":"b","inits":[],"apps":["main"],"restarts":false}'}
        - {uid: u3, handle: '{"job":"j","task":"c","inits":[],"apps":["main"],"restarts":false}'}
    http:
      - request: GET /jobs/j/tasks?$select=id,displayName,state,executionInfo
        reply:
          json:
            value: [{id: someone-elses}, {id: A, displayName: u1, state: preparing}]
            odata.nextLink: https://acme.westus.batch.test/jobs/j/tasks?$skiptoken=1
      - request: GET /jobs/j/tasks?$skiptoken=1
        reply: {json: {value: [{id: b, displayName: u2, state: completed, executionInfo: {exitCode: 0}}]}}
      - request: GET /jobs/j/tasks/c
        reply: {status: 404, json: {code: TaskNotFound}}
    result:
      - ok: {state: pending, containers: [{state: {waiting: {reason: Preparing}}, ready: false}]}
      - ok: {state: stopped, containers: [{state: {terminated: {exit-code: 0}}}]}
      - ok: null
---
name: a list that fails is an error, and loses no pod
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: workloads.observe
    with: {ids: [{handle: '{"job":"j","task":"t","inits":[],"apps":["main"],"restarts":false}'}]}
    http:
      - request: GET /jobs/j/tasks
        reply: {status: 503, headers: {retry-after: 9}, json: {code: ServerBusy}}
    error: {kind: throttled, retry-after-ms: 9000}
---
name: container-states shows a crash loop while the task runs
facts: {batch: {batch-suffix: batch.test}}
settings: {account: acme, region: westus, pool: p, job: j, container-states: true}
steps:
  - call: workloads.observe
    with: {ids: [{uid: u, handle: '{"job":"j","task":"t","inits":[],"apps":["main"],"restarts":false}'}]}
    http:
      - request: GET /jobs/j/tasks
        reply: {json: {value: [{id: t, displayName: u, state: running}]}}
      - request: GET /jobs/j/tasks/t/files/wd/containers.state
        reply: {body: "main Started 0 1\nmain Exited 2 3\nmain BackOff 0 3\n"}
    result:
      - ok: {containers: [{ready: false, state: {waiting: {reason: CrashLoopBackOff}}, previous: {exit-code: 2}}]}
---
name: a task whose ID has passed to another pod is not deleted
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: workloads.delete
    with: {id: {handle: '{"job":"j","task":"t","inits":[],"apps":["main"],"restarts":false}'}}
    http:
      - request: GET /jobs/j/tasks/t
        reply: {json: {id: t, displayName: another-uid, state: running}}
---
name: a pod with an init container is read from its VM only until its other containers have started
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: workloads.observe
    with: &pod {ids: [{uid: u, handle: '{"job":"j","task":"t","inits":["i"],"apps":["a"],"restarts":false}'}]}
    http:
      - &list
        request: GET /jobs/j/tasks
        reply: {json: {value: [{id: t, displayName: u, state: running}]}}
      - request: GET /jobs/j/tasks/t/files/wd/containers.state
        reply: {body: "i Started 0 1\n"}
    result: [{ok: {containers: [{name: i, started: true}, {name: a, ready: false}]}}]
  - call: workloads.observe
    with: *pod
    http:
      - *list
      - request: GET /jobs/j/tasks/t/files/wd/containers.state
        reply: {body: "i Started 0 1\ni Exited 0 2\na Started 0 3\n"}
  - call: workloads.observe
    with: *pod
    http: [*list]
    result: [{ok: {containers: [{state: {terminated: {exit-code: 0}}}, {ready: true}]}}]
