name: only the API server's own word makes a pod absent
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
steps:
  - call: workloads.observe
    http:
      - request: &get GET /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40
        reply: {status: 404, body: no such route}
    result: [{err: {kind: unavailable}}]
  - call: workloads.observe
    http:
      - request: *get
        reply: {status: 429, headers: {retry-after: 2}}
    result: [{err: {kind: throttled, retry-after-ms: 2000}}]
  - call: workloads.observe
    http:
      - request: *get
        reply: {status: 404, json: {status: Failure, reason: NotFound}}
    result: [{ok: null}]
---
name: a watch resumes where it ended, and starts afresh when that has expired
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
steps:
  - call: watch.run
    http:
      - request: GET /api/v1/namespaces/batch/pods
        reply: {json: {metadata: {resourceVersion: "5"}, items: null}}
      - request: GET /api/v1/namespaces/batch/pods?watch=true&resourceVersion=5
        reply:
          stream:
            - send: '{"type":"MODIFIED","object":{"metadata":{"resourceVersion":"6",'
            - send: "\"labels\":{\"davit.dev/uid\":\"u1\"}}}}\n"
            - send: [{json: {type: BOOKMARK, object: {metadata: {resourceVersion: "9"}}}}, "\n"]
      - &events {request: GET /api/v1/namespaces/batch/events, reply: {status: 403}}
      - request: GET /api/v1/namespaces/batch/pods?watch=true&resourceVersion=9
        reply: {body: [{json: {type: ERROR, object: {metadata: {}, code: 410}}}, "\n"]}
      - *events
      - request: GET /api/v1/namespaces/batch/pods
        reply: {json: {metadata: {resourceVersion: "70"}, items: []}}
      - request: GET /api/v1/namespaces/batch/pods?watch=true&resourceVersion=70
        reply: {status: 503}
    output: {changed: [[], [u1], []]}
    error: {kind: unavailable}
---
name: with only a Role, usage comes from the metrics API and CPU is summed over time
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
steps:
  - call: stats.read
    http:
      - &pods
        request: GET /api/v1/namespaces/batch/pods
        reply:
          json:
            metadata: {}
            items:
              - metadata: {name: web-ef2877b297f74672be40}
                spec: {nodeName: n1}
                status: {containerStatuses: [{name: main, state: {running: {startedAt: "2024-01-01T00:00:00Z"}}}]}
      - request: GET /api/v1/nodes/n1/proxy/stats/summary
        reply: {status: 403}
      - request: &metrics GET /apis/metrics.k8s.io/v1beta1/namespaces/batch/pods
        reply:
          json:
            metadata: {}
            items:
              - metadata: {name: web-ef2877b297f74672be40}
                timestamp: "2024-01-01T00:00:10Z"
                containers: [{name: main, usage: {cpu: 500000000n, memory: 2Ki}}]
    result: [[{name: main, cpu-nanoseconds: 5000000000, working-set-bytes: 2048}]]
  - call: stats.read
    http:
      - *pods
      - request: *metrics
        reply:
          json:
            metadata: {}
            items:
              - metadata: {name: web-ef2877b297f74672be40}
                timestamp: "2024-01-01T00:00:20Z"
                containers: [{name: main, usage: {cpu: 100m, memory: 2Ki}}]
    result: [[{cpu-nanoseconds: 6000000000}]]
---
name: a list of large pods is read in smaller pages
facts: {api: &remote {server: "https://remote.example", namespace: remote}, nodes: *remote}
steps:
  - call: workloads.list
    http:
      - {request: GET /api/v1/namespaces/remote/secrets?limit=100, reply: {json: {metadata: {}, items: null}}}
      - {request: GET /api/v1/namespaces/remote/pods?limit=100, fail: {kind: invalid, message: too large}}
      - {request: GET /api/v1/namespaces/remote/pods?limit=25, reply: {json: {metadata: {continue: next}, items: []}}}
      - {request: GET /api/v1/namespaces/remote/pods?limit=25&continue=next, reply: {json: {metadata: {}, items: []}}}
    result: []
