name: a remote claim is made once in the chosen class, and deleted only as the object that was checked
settings: {storage-class: fast}
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
define:
  - &look GET /api/v1/namespaces/batch/persistentvolumeclaims/davit-164cd2207282cc0b7401
  - &marks {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/volume: pvc-1}
  - &absent {request: *look, reply: {status: 404, json: {reason: NotFound}}}
  - &present {request: *look, reply: {json: {metadata: {name: davit-164cd2207282cc0b7401, uid: u, annotations: *marks}}}}
steps:
  - call: volumes.create
    http:
      - *absent
      - request: POST /api/v1/namespaces/batch/persistentvolumeclaims
        json:
          metadata: {annotations: *marks}
          spec: {storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
        reply: {status: 201}
    result: {again-ms: null}
  - call: volumes.create
    http: [*present, *present]
    result: {again-ms: null}
  - call: volumes.delete
    http:
      - *present
      - request: DELETE /api/v1/namespaces/batch/persistentvolumeclaims/davit-164cd2207282cc0b7401
        json: {preconditions: {uid: u}}
        reply: {status: 200}
    result: {again-ms: 500}
  - advance: 2m
    call: volumes.delete
    http:
      - request: *look
        reply:
          json:
            metadata:
              {name: davit-164cd2207282cc0b7401, annotations: *marks, deletionTimestamp: "2024-01-01T00:00:00Z", finalizers: [held]}
    error: {kind: unavailable, message: {$contains: is held by held}}
  - call: volumes.delete
    http: [*absent]
    result: {again-ms: null}
---
name: a claim with other marks is not deleted, and a proxy's 404 is not a deletion
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
define:
  - &look GET /api/v1/namespaces/batch/persistentvolumeclaims/davit-164cd2207282cc0b7401
  - &marks {davit.dev/cluster: test-cluster, davit.dev/node: other, davit.dev/volume: pvc-1}
steps:
  - call: volumes.delete
    http: [{request: *look, reply: {json: {metadata: {name: davit-164cd2207282cc0b7401, annotations: *marks}}}}]
    error: {kind: denied}
  - call: volumes.delete
    http: [{request: *look, reply: {status: 404, body: no route}}]
    error: {kind: unavailable}
---
name: without a class no volume is made, and no right to claims is needed
facts: {api: &remote {server: "https://remote.example", namespace: batch}, nodes: *remote}
steps:
  - call: volumes.create
    error: {kind: unsupported, message: {$contains: storage-class}}
  - call: volumes.list
    http: [{request: GET /api/v1/namespaces/batch/persistentvolumeclaims, reply: {status: 403, json: {reason: Forbidden}}}]
    result: []
