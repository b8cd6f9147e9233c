# What `davit translate` pretends that Podman says.
- {request: POST */volumes/create, json: {Name: VOLUME, Mountpoint: /VOLUMES/POD}}
- {request: POST */containers/create, json: {Id: CONTAINER}}
- {request: GET */images/*/json, json: {Id: IMAGE}}
- {request: GET */info, json: {host: {arch: amd64, cpus: 1, memTotal: 1, security: {rootless: false}}}}
- request: GET */pods/*/json
  json: {Labels: {davit.dev/cluster: test-cluster, davit.dev/node: test-node, davit.dev/uid: any, davit.dev/attempt: "0"}}
- request: GET */containers/*/json
  json:
    Id: INFRA
    State: {Status: running}
    NetworkSettings: {Networks: {podman: {IPAddress: 192.0.2.2}}}
    Mounts:
      - {Source: /VOLUMES/POD, Destination: /pod}
      - {Source: /VOLUMES/FILES, Destination: /files}
      - {Source: /VOLUMES/MEMORY, Destination: /memory}
      - {Source: /CLAIMS, Destination: /claims}
