name: a refused pod leaves nothing, and disk is dropped where no node has any
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
pods:
  11111111-2222-3333-4444-555555555555:
    spec: {containers: [{name: main, resources: {requests: {cpu: 500m, ephemeral-storage: 2Gi}}}]}
steps:
  - call: workloads.create
    with: {workload: {containers: [{env: [{name: KEY, value: {secret: hunter2}}]}]}}
    http:
      - request: GET /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40
        reply: {status: 404, json: {reason: NotFound}}
      - request: GET /api/v1/nodes?limit=100
        reply: {json: {metadata: {continue: next}, items: [{status: {allocatable: {cpu: 100m}}}]}}
      - request: GET /api/v1/nodes?continue=next
        reply: {json: {metadata: {}, items: [{status: {allocatable: {cpu: "1"}}}]}}
      - request: POST /api/v1/namespaces/batch/secrets
        json: {data: {KEY: aHVudGVyMg==}}
        reply: {status: 201}
      - request: POST /api/v1/namespaces/batch/pods
        json: {spec: {automountServiceAccountToken: false, containers: [{resources: {requests: {$exactly: {cpu: 500m}}}}]}}
        reply: {status: 403, json: {reason: Forbidden, message: violates PodSecurity "restricted"}}
      - request: GET /api/v1/namespaces/batch/configmaps
        reply: {json: {metadata: {}}}
      - request: GET /api/v1/namespaces/batch/secrets?labelSelector=davit.dev/workload=ef2877b297f74672be40
        reply: {json: {metadata: {}, items: [{metadata: {name: s}}]}}
      - request: DELETE /api/v1/namespaces/batch/secrets/s
        reply: {status: 200}
    output: {events: [{reason: EphemeralStorageUnsupported}]}
    error: {kind: invalid, message: {$contains: violates PodSecurity}}
---
name: a repeated create changes nothing
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
steps:
  - call: workloads.create
    http:
      - request: GET /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40
        reply: {json: {status: {phase: Succeeded}}}
    result: {again-ms: null, report: {state: stopped}}
---
name: a script's ConfigMap survives when another pod takes it up during the delete
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
steps:
  - call: workloads.delete
    http:
      - request: GET /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40
        reply: {status: 404, json: {reason: NotFound}}
      - request: GET /api/v1/namespaces/batch/configmaps
        reply: {json: {metadata: {}, items: [{metadata: {name: c, resourceVersion: "1"}}]}}
      - request: DELETE /api/v1/namespaces/batch/configmaps/c
        json: {preconditions: {resourceVersion: "1"}}
        reply: {status: 409, json: {reason: Conflict}}
      - request: GET /api/v1/namespaces/batch/configmaps
        reply: {json: {metadata: {}, items: [{metadata: {name: c, resourceVersion: "2", labels: {user.davit.dev/b: ""}}}]}}
      - request: PATCH /api/v1/namespaces/batch/configmaps/c
        json: {metadata: {resourceVersion: "2", labels: {$exactly: {user.davit.dev/ef2877b297f74672be40: null}}}}
        reply: {status: 200}
      - request: GET /api/v1/namespaces/batch/secrets
        reply: {json: {metadata: {}}}
---
name: an older API server's exec works without closing the input, and a lost result is no success
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
steps:
  - call: exec.run
    with: {command: [head, -c2], stdin: ab}
    http:
      - request: &exec GET /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40/exec?container=main
        reply:
          headers: {sec-websocket-protocol: v4.channel.k8s.io}
          stream:
            - expect: [{hex: "00"}, ab]
            - send: [{hex: "01"}, ab]
            - send: [{hex: "03"}, {json: {status: Success}}]
            - hold
    output: {stdout: ab}
    result: 0
  - call: exec.run
    with: {command: ["true"]}
    http:
      - request: *exec
        reply: {stream: []}
    error: {kind: unknown-outcome}
---
name: debug keeps a failed pod that is deleted before its phase has followed its container
settings: {debug: "true"}
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
pods:
  11111111-2222-3333-4444-555555555555: {metadata: {deletionGracePeriodSeconds: 30}}
steps:
  - call: workloads.stop
    http:
      - &failing
        request: GET /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40
        reply:
          json:
            metadata: {name: web-ef2877b297f74672be40}
            spec: {nodeName: far, restartPolicy: Never, containers: [{name: main}]}
            status: {phase: Running, containerStatuses: [{name: main, state: {terminated: {exitCode: 5}}}]}
      - request: GET /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40/log
        reply: {body: "it broke\n"}
    result: {again-ms: 500}
  - call: workloads.delete
    http:
      - *failing
      - request: PATCH /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40
        json: {metadata: {labels: {davit.dev/kept: "true"}}}
        reply: {status: 200}
      - request: GET /api/v1/namespaces/batch/configmaps
        reply: {json: {metadata: {}}}
      - request: GET /api/v1/namespaces/batch/secrets
        reply: {json: {metadata: {}}}
