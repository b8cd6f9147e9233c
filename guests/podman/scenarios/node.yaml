name: the socket may be given as Podman prints it
settings: {socket: "unix:///run/user/1000/podman.sock"}
steps:
  - call: provider.configure
    result: {endpoints: [{origin: "unix:/run/user/1000/podman.sock"}], deduplicates: true}
---
name: health names the pod network, and asks for the costly info only now and then
define:
  - &networks
    request: GET /v4.0.0/libpod/networks/json
    reply:
      headers: {libpod-api-version: 5.8.2}
      json: [{name: other, subnets: [{subnet: 10.89.0.0/24}]}, {name: podman, subnets: [{subnet: 10.88.0.0/16}]}]
steps:
  - call: provider.check
    http:
      - *networks
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: arm64, cpus: 4, memTotal: 1024, security: {rootless: false}}}}
    result:
      {capacity: {cpu: 4000, memory: 1024}, pod-networks: [10.88.0.0/16], runtime: "podman://5.8.2", architecture: arm64}
  - call: provider.check
    http: [*networks]
  - advance: 11m
    call: provider.check
    http:
      - *networks
      - request: GET /v4.0.0/libpod/info
        reply: {json: {host: {arch: arm64, cpus: 4, memTotal: 1024, security: {rootless: true}}}}
    result: {pod-networks: []}
---
name: a missing network or service is explained
settings: {network: pods}
steps:
  - call: provider.check
    http: [{request: GET /v4.0.0/libpod/networks/json, reply: {json: [{name: podman}]}}]
    error: {kind: invalid, message: {$contains: "no network `pods`"}}
  - call: provider.check
    http: [{request: GET /v4.0.0/libpod/networks/json, fail: {kind: unavailable, message: connection refused}}]
    error: {kind: unavailable, message: {$contains: podman system service}}
---
name: events name the pods that changed, and other containers are ignored
steps:
  - call: watch.run
    http:
      - request: GET /v4.0.0/libpod/events?since=2023-12-31T23:59:59Z
        reply:
          stream:
            - send: '{"Action":"died","Actor":{"Attributes":{"name":"davit_'
            - send: "u1_0_main_3\"}}}\n"
            - send: [{json: {Action: died, Actor: {Attributes: {name: someone_elses}}}}, "\n"]
    output: {changed: [[], [u1]]}
---
name: usage is given for running instances only, with Podman's own figure for memory if the meter cannot run
steps:
  - call: stats.read
    with: {ids: [{uid: u1}, {uid: u2}]}
    http:
      - request: GET /v4.0.0/libpod/containers/stats?stream=false
        reply:
          json:
            Stats:
              - {Name: davit_u1_0_infra, CPUNano: 1, MemUsage: 1, SystemNano: 1704067200000000000}
              - {Name: davit_u1_0_main_0, CPUNano: 0, MemUsage: 0, SystemNano: 0}
              - {Name: davit_u1_0_main_1, ContainerID: c1, CPUNano: 700, MemUsage: 4096, SystemNano: 1704067200000000000}
      - {request: GET /v4.0.0/libpod/containers/c1/json, reply: {json: {State: {CgroupPath: /c1}}}}
      - {request: GET /v4.0.0/libpod/containers/davit-meter-1/json, reply: {status: 404}}
      - request: GET /v4.0.0/libpod/info
        reply:
          json:
            host: {arch: amd64, cpus: 2, memTotal: 4096, security: {rootless: false}}
            store: {graphRoot: /graph, graphDriverName: overlay}
      - {request: POST /v4.0.0/libpod/containers/create, reply: {status: 500, json: {message: no overlay}}}
      - {request: POST /v4.0.0/libpod/containers/davit-meter-1/start, reply: {status: 404}}
      - {request: GET /v4.0.0/libpod/containers/davit-meter-1/json, reply: {status: 404}}
      - {request: DELETE /v4.0.0/libpod/containers/davit-meter-1, reply: {status: 404}}
    result: [[{name: main, cpu-nanoseconds: 700, working-set-bytes: 4096, time: "2024-01-01T00:00:00Z"}], []]
  - call: usage.machine
    http:
      - {request: GET /v4.0.0/libpod/containers/davit-meter-1/json, reply: {status: 404}}
      - {request: GET /v4.0.0/libpod/info, reply: {json: {store: {graphRootAllocated: 100, graphRootUsed: 30}}}}
    result: {disk: {available-bytes: 70}, memory: null}
  - call: usage.pod
    with: {id: {uid: u1}}
    http: [{request: GET /v4.0.0/libpod/containers/davit-meter-1/json, reply: {status: 404}}]
    error: {message: {$contains: no overlay}}
---
name: traffic is the infra container's, and Podman 4.3's directions are put right
steps:
  - call: io-stats.read
    with: {ids: [{uid: u1}, {uid: on-host-network}]}
    http:
      - request: GET /v4.0.0/libpod/containers/stats?stream=false
        reply:
          headers: {libpod-api-version: 4.3.1}
          json:
            Stats:
              - {Name: davit_u1_0_infra, NetInput: 1, NetOutput: 2, SystemNano: 1704067200000000000}
              - {Name: davit_on-host-network_0_infra, NetInput: 0, NetOutput: 0, SystemNano: 1704067200000000000}
      - request: GET /v4.0.0/libpod/info
        reply: {json: {store: {graphRootAllocated: 100, graphRootUsed: 30}}}
    result:
      networks: [[{name: eth0, rx-bytes: 2, tx-bytes: 1}], []]
      disk: {capacity-bytes: 100, used-bytes: 30, available-bytes: 70}
