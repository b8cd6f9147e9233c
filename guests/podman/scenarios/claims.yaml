name: an NFS export becomes a volume of the attempt, and one that cannot be mounted holds the pod
define:
  - &marks {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: u1, davit.dev/attempt: "0"}
  - &create
    workload:
      id: {uid: u1}
      fs-group: 9
      volumes:
        - name: data
          source:
            other:
              kind: nfs
              json: '{"server": "fd00::1", "path": "/export", "readOnly": true, "mountOptions": ["nfsvers=4.1", "rw"]}'
  - &pod {request: POST /v4.0.0/libpod/pods/create, reply: {status: 201}}
  - &disk {request: POST /v4.0.0/libpod/volumes/create, reply: {json: {Name: davit_u1_0, Mountpoint: /disk}}}
  - &export
    request: POST /v4.0.0/libpod/volumes/create
    json:
      Name: davit_u1_0_nfs_data
      Labels: *marks
      UID: 0
      Options: {type: nfs, device: "[fd00::1]:/export", o: "retry=0,nfsvers=4.1,rw,ro"}
    reply: {json: &stored {Name: davit_u1_0_nfs_data, Labels: *marks, Mountpoint: /nfs}}
  - &infra
    request: POST /v4.0.0/libpod/containers/create
    json: {volumes: [{Dest: /pod}, {Name: davit_u1_0_nfs_data, Dest: /claims/data, Options: [nocopy, ro]}]}
    reply: {status: 201, json: {Id: infra}}
  - &view {request: POST /v4.0.0/libpod/containers/create, reply: {status: 201, json: {Id: view}}}
  - &look {request: "GET /v4.0.0/libpod/containers/view/archive?path=/host/nfs", reply: {status: 404}}
  - &still-there {request: GET /v4.0.0/libpod/containers/view/json, reply: {json: {Id: view}}}
  - &end-view {request: DELETE /v4.0.0/libpod/containers/view}
steps:
  - call: workloads.create
    with: *create
    http:
      - *pod
      - *disk
      - *export
      - *view
      - *look
      - *still-there
      - *end-view
      - *infra
      - request: POST /v4.0.0/libpod/containers/infra/start
        reply: {status: 500, json: {message: "mounting volume davit_u1_0_nfs_data for container infra: refused"}}
      - {request: GET /v4.0.0/libpod/pods/davit_u1_0/json, reply: {json: {Labels: *marks}}}
      - request: DELETE /v4.0.0/libpod/pods/davit_u1_0
      - {request: GET /v4.0.0/libpod/volumes/json, reply: {json: [*stored]}}
      # The volume goes only once its folder is seen to hold nothing.
      - *view
      - *look
      - *still-there
      - *end-view
      - request: DELETE /v4.0.0/libpod/volumes/davit_u1_0_nfs_data?force=false
    error: {reason: FailedMount, message: {$contains: 'MountVolume.SetUp failed for volume "data"'}}
  # Nothing is asked about the export's files, so fsGroup cannot change them.
  - call: workloads.create
    with: *create
    http:
      - *pod
      - *disk
      - *export
      - *view
      - *look
      - *still-there
      - *end-view
      - *infra
      - {request: POST /v4.0.0/libpod/containers/infra/start, reply: {status: 204}}
      - {request: GET /v4.0.0/libpod/containers/infra/json, reply: {json: {Id: infra}}}
      - request: PUT /v4.0.0/libpod/containers/infra/archive?path=/
      - request: POST /v4.0.0/libpod/containers/infra/rename
    result: {report: {state: active}}
---
name: Podman itself opens a subPath in a claim, which Podman 4 cannot do safely
define:
  - &start
    workload:
      id: {uid: u1}
      volumes: [{name: data, source: {other: {kind: local, json: '{"path": "/mnt", "mountOptions": ["noexec"]}'}}}]
    container: {mounts: [{volume: data, path: /data, sub-path: inner}]}
  - &pod
    request: GET /v4.0.0/libpod/pods/davit_u1_0/json
    reply:
      json: {Labels: {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: u1, davit.dev/attempt: "0"}}
  - &infra {Id: infra, State: {Status: running}, Mounts: [{Source: /mnt, Destination: /claims/data}]}
  - &image {request: "GET /v4.0.0/libpod/images/docker.io/library/busybox:1.36/json", reply: {json: {Id: abc}}}
  - &message {request: PUT /v4.0.0/libpod/containers/infra/archive}
steps:
  - call: containers.start
    with: *start
    http:
      - *pod
      - request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json
        reply: {headers: {libpod-api-version: 4.3.1}, json: *infra}
      - *image
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: amd64, cpus: 1, memTotal: 1, security: {rootless: false}}}}
      - *message
    error: {reason: CreateContainerConfigError, message: {$contains: needs Podman 5}}
  - call: containers.start
    with: *start
    http:
      - *pod
      - request: GET /v4.0.0/libpod/containers/davit_u1_0_infra/json
        reply: {headers: {libpod-api-version: 5.8.2}, json: *infra}
      - *image
      - *message
      # {"size":0,"mode":2147484141,"linkTarget":""}, which is a folder.
      - request: HEAD /v4.0.0/libpod/containers/infra/archive?path=/claims/data/inner
        reply: {headers: {x-docker-container-path-stat: "eyJzaXplIjowLCJtb2RlIjoyMTQ3NDg0MTQxLCJsaW5rVGFyZ2V0IjoiIn0="}}
      - request: POST /v4.0.0/libpod/containers/create
        json: {mounts: [{source: /mnt, destination: /data, options: [rbind, rprivate, rw, noexec, subpath=inner]}]}
        reply: {status: 500, json: {message: no room}}
    error: {reason: CreateContainerError}
