name: a network is made for the Node's ranges, and the pod's addresses come in their order
pod-ranges: ["fd00:1::/64", 10.244.1.0/24]
define:
  - &subnets [{subnet: "fd00:1::/64"}, {subnet: 10.244.1.0/24}]
  - &owner {davit.dev/cluster: test-cluster, davit.dev/node: test-node}
steps:
  - call: workloads.create
    with: {workload: {id: {uid: u1}}}
    http:
      - {request: POST /v4.0.0/libpod/pods/create, reply: {status: 201}}
      - {request: POST /v4.0.0/libpod/volumes/create, reply: {status: 201, json: {Name: v, Mountpoint: /disk}}}
      - {request: GET /v4.0.0/libpod/networks/davit_fd00-1---64_10.244.1.0-24/json, reply: {status: 404}}
      - request: POST /v4.0.0/libpod/networks/create
        json: {subnets: *subnets, ipv6_enabled: true, dns_enabled: false, labels: *owner}
        # Another pod was quicker.
        reply: {status: 409}
      - request: GET /v4.0.0/libpod/networks/davit_fd00-1---64_10.244.1.0-24/json
        reply: {json: {name: ours, subnets: *subnets, labels: *owner}}
      - request: POST /v4.0.0/libpod/containers/create
        json: {Networks: {davit_fd00-1---64_10.244.1.0-24: {}}}
        reply: {status: 201, json: {Id: new}}
      - {request: POST /v4.0.0/libpod/containers/new/start, reply: {status: 204}}
      - request: GET /v4.0.0/libpod/containers/new/json
        reply: {json: {NetworkSettings: {Networks: {ours: {IPAddress: 10.244.1.2, GlobalIPv6Address: "fd00:1::2"}}}}}
      - {request: PUT /v4.0.0/libpod/containers/new/archive?path=/}
      - {request: POST /v4.0.0/libpod/containers/new/rename?name=davit_u1_0_infra, reply: {status: 204}}
    result: {report: {ips: ["fd00:1::2", 10.244.1.2]}}
---
name: a pod never joins another cluster's network
pod-ranges: [10.244.1.0/24]
steps:
  - call: workloads.create
    with: {workload: {id: {uid: u1}}}
    http:
      - {request: POST /v4.0.0/libpod/pods/create, reply: {status: 201}}
      - {request: POST /v4.0.0/libpod/volumes/create, reply: {status: 201, json: {Name: v, Mountpoint: /disk}}}
      - request: GET /v4.0.0/libpod/networks/davit_10.244.1.0-24/json
        reply: {json: {name: theirs, subnets: [{subnet: 10.244.1.0/24}], labels: {davit.dev/cluster: another}}}
    error: {kind: unavailable, message: {$contains: belongs to another cluster}}
---
name: a network that the operator chose must have the Node's ranges
pod-ranges: [10.244.1.0/24]
settings: {network: pods}
steps:
  - call: workloads.create
    with: {workload: {id: {uid: u1}}}
    http:
      - {request: POST /v4.0.0/libpod/pods/create, reply: {status: 201}}
      - {request: POST /v4.0.0/libpod/volumes/create, reply: {status: 201, json: {Name: v, Mountpoint: /disk}}}
      - {request: GET /v4.0.0/libpod/networks/pods/json, reply: {json: {name: pods, subnets: [{subnet: 10.89.0.0/24}]}}}
    error: {kind: unavailable, message: {$contains: "exactly the Node's podCIDRs, 10.244.1.0/24"}}
---
name: a rootless Podman has no bridge on the machine
pod-ranges: []
steps:
  - call: provider.check
    http:
      - {request: GET /v4.0.0/libpod/networks/json, reply: {json: []}}
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: arm64, cpus: 4, memTotal: 1024, security: {rootless: true}}}}
    error: {kind: invalid, message: {$contains: rootless}}
