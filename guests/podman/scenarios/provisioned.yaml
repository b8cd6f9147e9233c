name: a volume is made once, with its marks and an owner of its own
define:
  - &look GET /v4.0.0/libpod/volumes/davit-pvc-1/json
  - &marks {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/volume: pvc-1}
steps:
  - call: volumes.create
    http:
      # Podman answers for a name that only starts alike.
      - {request: *look, reply: {json: {Name: davit-pvc-12}}}
      - request: POST /v4.0.0/libpod/volumes/create
        json: {Name: davit-pvc-1, Labels: *marks, Options: {o: "uid=0,gid=0"}}
        reply: {status: 201}
    result: {again-ms: null}
  - call: volumes.create
    http: [{request: *look, reply: {json: {Name: davit-pvc-1, Labels: *marks}}}]
    result: {again-ms: null}
  - call: volumes.create
    with: {request: {access-modes: [ReadWriteOnce, ReadWriteMany]}}
    error: {kind: unsupported, message: {$contains: cannot be ReadWriteMany}}
  - call: volumes.create
    with: {request: {parameters: {type: ssd}}}
    error: {kind: unsupported, message: {$contains: remove `type`}}
---
name: another owner's volume is not taken over, deleted or listed
define:
  - &other-node {Name: davit-pvc-1, Labels: {davit.dev/cluster: test-cluster, davit.dev/node: other, davit.dev/volume: pvc-1}}
  - &other-cluster {Name: davit-pvc-1, Labels: {davit.dev/cluster: other, davit.dev/node: test-node, davit.dev/volume: pvc-1}}
  - &own {Name: davit-pvc-2, Labels: {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/volume: pvc-2}}
steps:
  - call: volumes.create
    http: [{request: GET /v4.0.0/libpod/volumes/davit-pvc-1/json, reply: {json: *other-node}}]
    error: {kind: denied}
  - call: volumes.delete
    http: [{request: GET /v4.0.0/libpod/volumes/davit-pvc-1/json, reply: {json: *other-cluster}}]
    error: {kind: denied}
  - call: volumes.list
    http: [{request: GET /v4.0.0/libpod/volumes/json, reply: {json: [*other-node, *own, *other-cluster]}}]
    result: [pvc-2]
---
name: a volume that a container has is not removed by force
steps:
  - call: volumes.delete
    http:
      - request: GET /v4.0.0/libpod/volumes/davit-pvc-1/json
        reply:
          json: {Name: davit-pvc-1, Labels: {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/volume: pvc-1}}
      - {request: DELETE /v4.0.0/libpod/volumes/davit-pvc-1, reply: {status: 409}}
    error: {kind: unavailable, message: a container still has volume davit-pvc-1}
---
name: a volume that vanishes just after the first look fails the pod, although Podman has made another
steps:
  - call: workloads.create
    with:
      workload:
        volumes:
          - {name: data, source: {other: {kind: csi, json: {driver: volumes.davit.dev, volumeHandle: pvc-1}}}}
    http:
      - {request: POST /v4.0.0/libpod/pods/create, reply: {status: 201}}
      - {request: POST /v4.0.0/libpod/volumes/create, reply: {json: {Name: disk, Mountpoint: /disk}}}
      - request: GET /v4.0.0/libpod/volumes/davit-pvc-1/json
        reply:
          json: {Name: davit-pvc-1, Labels: {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/volume: pvc-1}}
      - request: POST /v4.0.0/libpod/containers/create
        json: {volumes: [{Dest: /pod}, {Name: davit-pvc-1, Dest: /claims/data, Options: [nocopy]}]}
        reply: {status: 201, json: {Id: infra}}
      - {request: POST /v4.0.0/libpod/containers/infra/start, reply: {status: 204}}
      - {request: GET /v4.0.0/libpod/volumes/davit-pvc-1/json, reply: {json: {Name: davit-pvc-1}}}
    error: {reason: FailedMount}
