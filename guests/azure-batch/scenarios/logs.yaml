name: until there is a log the task's own output is shown, once
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: logs.read
    with: {id: &id {uid: u, handle: '{"job":"j","task":"t","inits":[],"apps":["main"],"restarts":false}'}}
    http:
      - &missing
        request: HEAD /jobs/j/tasks/t/files/wd/main.log
        reply: {status: 404}
      - request: GET /jobs/j/tasks/t
        reply: {json: {id: t, displayName: u, state: running}}
      - request: GET /jobs/j/tasks/t/files/stdout.txt
        reply: {body: "pulling\n"}
      - request: GET /jobs/j/tasks/t/files/stderr.txt
        reply: {status: 404}
    result: starting
    output: {logs: "The container is still starting. Its task's output so far:\npulling\n"}
  - call: logs.read
    with: {id: *id, request: {cursor: starting}}
    http: [*missing]
    output: {logs: ""}
---
name: following reads only the new bytes, and holds back a half-written record
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: logs.read
    with: {id: {handle: '{"job":"j","task":"t","inits":[],"apps":["main"],"restarts":false}'}, request: {cursor: "100"}}
    http:
      - request: HEAD /jobs/j/tasks/t/files/wd/main.log
        reply: {headers: {content-length: 118}}
      - request: GET /jobs/j/tasks/t/files/wd/main.log
        headers: {ocp-range: bytes=100-117}
        reply: {body: "{\"log\":\"a\\n\"}\n{\"lo"}
    result: "114"
    output: {logs: "a\n"}
---
name: a queued task has no files yet, and says so
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: logs.read
    with: {id: {uid: u, handle: '{"job":"j","task":"t","inits":[],"apps":["main"],"restarts":false}'}}
    http:
      - request: HEAD /jobs/j/tasks/t/files/wd/main.log
        reply: {status: 409}
      - request: GET /jobs/j/tasks/t
        reply: {json: {id: t, displayName: u, state: active}}
    output: {logs: {$contains: waiting for a VM}}
