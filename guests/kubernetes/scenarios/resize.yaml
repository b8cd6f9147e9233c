name: a resize is sent once, and only a verdict on that generation counts
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
define:
  - &sizes {containers: [{name: main, requests: {cpu: 2000}}]}
  - &old {containers: [{name: main, resources: {requests: {cpu: "1"}}}]}
  - &new {nodeName: far, containers: [{name: main, resources: {requests: {cpu: "2"}}}]}
  - &get GET /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40
  - &patch PATCH /api/v1/namespaces/batch/pods/web-ef2877b297f74672be40/resize
  - &read-old {request: *get, reply: {json: {spec: *old}}}
steps:
  - call: resize.apply
    with: *sizes
    http:
      - *read-old
      - request: *patch
        json: {spec: {$exactly: {containers: [{name: main, resources: {requests: {cpu: "2"}}}]}}}
        reply:
          json:
            metadata: {generation: 3}
            spec: *new
            status:
              observedGeneration: 2
              conditions: [{type: PodResizePending, status: "True", reason: Infeasible, observedGeneration: 2}]
    result: in-progress
  - call: resize.apply
    with: *sizes
    http:
      - request: *get
        reply:
          json:
            spec: *new
            status: {conditions: [{type: PodResizeInProgress, status: "True", reason: Error, message: no}]}
    error: {kind: unavailable, message: {$contains: remote node far}}
  # A quota may have room later.
  - call: resize.apply
    with: *sizes
    http: [*read-old, {request: *patch, reply: {status: 403, json: {reason: Forbidden, message: "exceeded quota: q"}}}]
    result: {deferred: {$contains: exceeded quota}}
  - call: resize.apply
    with: *sizes
    http: [*read-old, {request: *patch, reply: {status: 403, json: {reason: Forbidden}}}]
    error: {kind: denied, message: {$contains: patch pods/resize}}
  # An older cluster has the pod and not the subresource.
  - call: resize.apply
    with: *sizes
    http: [*read-old, {request: *patch, reply: {status: 404, json: {reason: NotFound}}}, *read-old]
    error: {kind: unsupported}
