name: the job is made if it is missing, and a task that exists is only read
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: workloads.create
    http:
      - request: GET https://acme.westus.batch.test/jobs/j?api-version=2024-02-01.19.0
        reply: {status: 404}
      - request: POST /jobs
        headers: {content-type: application/json; odata=minimalmetadata}
        json: {id: j, poolInfo: {poolId: p}}
        reply: {status: 201}
      - request: POST /jobs/j/tasks
        json: {id: default-web-18eeecfe0cde, userIdentity: {autoUser: {scope: pool, elevationLevel: admin}}}
        reply: {status: 500}
    error: {kind: unknown-outcome}
  - call: workloads.create
    http:
      - request: GET /jobs/j
        reply: {json: {state: active, poolInfo: {poolId: P}}}
      - request: POST /jobs/j/tasks
        reply: {status: 409, json: {code: TaskExists}}
      - request: GET /jobs/j/tasks/default-web-18eeecfe0cde
        reply: {json: {id: default-web-18eeecfe0cde, displayName: 11111111-2222-3333-4444-555555555555, state: running}}
    result: {report: {state: active, containers: [{name: main}]}}
---
name: a job that is being deleted is waited for, and one on another pool is refused
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: workloads.create
    http:
      - request: GET /jobs/j
        reply: {json: {state: deleting}}
    error: {kind: unavailable, message: {$contains: being deleted}}
  - call: workloads.create
    http:
      - request: GET /jobs/j
        reply: {json: {state: active, poolInfo: {poolId: other}}}
    error: {message: {$contains: does not run on pool p}}
---
name: a pool must be active and plain
settings: {account: acme, region: westus, pool: p, job: j}
facts: {batch: {batch-suffix: batch.test}}
steps:
  - call: provider.check
    http:
      - request: GET /pools/p
        reply: {json: {state: deleting}}
    error: {message: pool p is not active}
  - call: provider.check
    http:
      - request: GET /pools/p
        reply: {json: {state: active, virtualMachineConfiguration: {containerConfiguration: {type: dockerCompatible}}}}
    error: {message: {$contains: container configuration}}
