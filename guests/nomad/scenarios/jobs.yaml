name: a pod becomes one batch job that Nomad never reruns
settings: {namespace: team, datacenters: "a, b", node-pool: gpu}
steps:
  - call: workloads.create
    with:
      workload:
        id: {uid: u1, attempt: 2}
        containers:
          - command: [echo, "${HOME}"]
            env: [{name: A, value: {secret: "${B}"}}]
            credentials: [{server: r.example, username: me, password: "%{x}"}]
            requests: {cpu: 250}
            limits: {memory: 67108864}
    http:
      - request: POST /v1/jobs?namespace=team
        json:
          EnforceIndex: true
          JobModifyIndex: 0
          Job:
            ID: davit-u1-2
            Type: batch
            Datacenters: [a, b]
            NodePool: gpu
            Meta: {davit_cluster: test-cluster, davit_node: test-node}
            TaskGroups:
              - RestartPolicy: {Attempts: 0}
                ReschedulePolicy: {Attempts: 0}
                Tasks:
                  - Driver: docker
                    Config: {entrypoint: [echo, "$${HOME}"], args: null, auth: [{password: "%%{x}"}]}
                    Env: {A: "${NOMAD_META_davit_dollar}{B}"}
                    Resources: {CPU: 500, MemoryMB: 64}
        reply: {json: {}}
---
name: Nomad's 500 is a duplicate, a refusal or an unknown outcome, by its words
steps:
  - call: workloads.create
    with: {workload: {id: {uid: u1}}}
    http:
      - {request: POST /v1/jobs, reply: {status: 500, body: "Enforcing job modify index 0: job already exists"}}
      - request: GET /v1/job/davit-u1-0
        reply: {json: {ID: davit-u1-0, Stop: false, Status: running, Meta: {davit_cluster: test-cluster, davit_node: test-node}}}
  - call: workloads.create
    http: [{request: POST /v1/jobs, reply: {status: 500, body: "1 error occurred:\n\t* Task cannot be named \"alloc\""}}]
    error: {kind: invalid, message: {$contains: cannot be named}}
  - call: workloads.create
    http: [{request: POST /v1/jobs, reply: {status: 500, body: leadership lost}}]
    error: {kind: unknown-outcome}
---
name: two init containers are refused, since Nomad would not order them
steps:
  - call: workloads.create
    with: {workload: {containers: [{name: a, role: init}, {name: b, role: init}, {}]}}
    error: {kind: unsupported}
---
name: only Nomad's own 404 is absence
steps:
  - call: workloads.observe
    with: {ids: [{uid: a}, {uid: b}, {uid: c}]}
    http:
      - {request: GET /v1/job/davit-a-0, reply: {status: 404, body: job not found}}
      - {request: GET /v1/job/davit-b-0, reply: {status: 404, body: no route}}
      - {request: GET /v1/job/davit-c-0, reply: {status: 403, body: Permission denied}}
    result: [{ok: null}, {err: {message: no route (HTTP 404)}}, {err: {kind: denied}}]
---
name: others' jobs are neither listed nor deleted
define:
  - &theirs {ID: davit-b-0, Stop: false, Status: running, Meta: {davit_cluster: other, davit_node: test-node}}
steps:
  - call: workloads.list
    http:
      - request: GET /v1/jobs?prefix=davit-&meta=true
        reply:
          json:
            - {ID: davit-a-1, Stop: true, Status: dead, Meta: {davit_cluster: test-cluster, davit_node: test-node, davit_pod: web}}
            - *theirs
            - {ID: davit-c-0, Stop: false, Status: running, Meta: {davit_cluster: test-cluster, davit_node: other}}
            - {ID: davit-d-0, Stop: false, Status: running, Meta: null}
    result: [{uid: a, attempt: 1, name: web}]
  - call: workloads.delete
    with: {id: {uid: b}}
    http: [{request: GET /v1/job/davit-b-0, reply: {json: *theirs}}]
---
name: a drained pod is evicted, although Nomad has started it again elsewhere
define:
  - &job
    request: GET /v1/job/davit-u1-0
    reply: {json: {ID: davit-u1-0, Stop: false, Status: running, Meta: {davit_cluster: test-cluster, davit_node: test-node}}}
  - &allocations
    request: GET /v1/job/davit-u1-0/allocations
    reply:
      json:
        - {ID: second, CreateIndex: 9, DesiredStatus: run, ClientStatus: running}
        - ID: first
          CreateIndex: 5
          DesiredStatus: stop
          DesiredDescription: alloc is being migrated
          ClientStatus: complete
          TaskStates:
            main:
              State: dead
              StartedAt: "2024-01-01T00:00:01Z"
              Events: [{Type: Terminated, ExitCode: 137, Details: {oom_killed: "true"}}, {Type: Killed, Details: null}]
steps:
  - call: workloads.observe
    with: {ids: [{uid: u1}]}
    http: [*job, *allocations, {request: GET /v1/allocation/first, reply: {json: {NetworkStatus: {Address: 172.26.64.2}}}}]
    result:
      - ok:
          state: stopped
          reason: Disrupted/Evicted
          ips: [172.26.64.2]
          containers: [{name: main, state: {terminated: {exit-code: 137, reason: OOMKilled}}}]
  - call: workloads.stop
    with: {id: {uid: u1}, grace-seconds: 0}
    http:
      - *job
      - {request: DELETE /v1/job/davit-u1-0, reply: {json: {}}}
      - *allocations
      - {request: POST /v1/client/allocation/second/signal, json: {Signal: SIGKILL}, reply: {json: {}}}
    result: {again-ms: 500}
---
name: a token that may not write variables still runs and deletes pods, with a warning
define:
  - &job
    request: GET /v1/job/davit-u1-0
    reply:
      json:
        ID: davit-u1-0
        Stop: false
        Status: running
        Meta: {davit_cluster: test-cluster, davit_node: test-node, davit_first_run: guarded}
  - &allocations
    request: GET /v1/job/davit-u1-0/allocations
    reply: {json: [{ID: first, DesiredStatus: run, ClientStatus: pending}]}
steps:
  - call: workloads.observe
    with: {ids: [{uid: u1}]}
    http:
      - *job
      - *allocations
      - {request: "POST /v1/var/nomad/jobs/davit-u1-0?cas=0", json: {Items: {allocation: first}}, reply: {status: 403}}
    result: [{ok: {state: pending}}]
    output: {events: [{reason: MayRunTwice}]}
  - call: workloads.delete
    with: {id: {uid: u1}}
    http:
      - *job
      - *allocations
      - {request: DELETE /v1/var/nomad/jobs/davit-u1-0, reply: {status: 403}}
      - request: DELETE /v1/job/davit-u1-0?purge=true
---
name: a mistaken setting is named
settings: {driver: raw_exec}
steps:
  - call: provider.configure
    error: {kind: invalid, message: {$contains: use docker or exec}}
