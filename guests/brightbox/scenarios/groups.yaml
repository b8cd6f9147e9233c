name: defaults come from the group's servers, and outlast them
settings: {cluster-name: k8s.example, client: cli-1, client-secret: s}
define:
  - &maps
    request: GET /1.0/config_maps
    reply:
      json:
        - {id: cfg-1, name: a.k8s.example, data: {server_group: grp-a, min: "0", max: "3"}}
        - {id: cfg-2, name: broken.k8s.example, data: {server_group: grp-b, min: 1, max: "3"}}
        - {id: cfg-3, name: a.test.k8s.example, data: {server_group: grp-b, min: "0", max: "3"}}
  - &small {id: typ-1, handle: 2gb.ssd, status: available, cores: 2, ram: 2048, disk_size: 30720}
steps:
  - call: node-groups.list
    http:
      - *maps
      - request: GET /1.0/server_groups
        reply:
          json:
            - id: grp-a
              servers:
                - {id: srv-1, status: active}
                - {id: srv-2, status: failed}
                - {id: srv-3, status: deleted, deleted_at: "2024-01-01T00:00:00Z"}
                - {id: srv-4, status: inactive}
                - {id: srv-5, status: unavailable}
                - {id: srv-6, status: deleted}
            - {id: grp-all, name: k8s.example, servers: []}
      - request: GET /1.0/servers
        reply:
          json:
            - {id: srv-1, status: active, image: {id: img-old, status: deprecated}, server_type: *small, zone: {id: zon-a}}
            - {id: srv-2, status: failed, image: {id: img-new, status: available}, server_type: *small, zone: {id: zon-b}}
    result:
      gpu-label: cloud.brightbox.com/gpu-node
      groups:
        - id: grp-a
          max: 3
          handle: {$contains: '"zone":null,"user_data":null,"server_groups":["grp-a","grp-all"]'}
          instances:
            - {id: "brightbox://srv-1", state: running, failure: null}
            - {id: "brightbox://srv-2", state: creating, failure: {code: failed, out-of-resources: false}}
            - {id: "brightbox://srv-4", state: running, failure: {code: inactive}}
            - {id: "brightbox://srv-5", state: running, failure: {code: unavailable}}
            - {id: "brightbox://srv-6", state: deleting, failure: null}
  - call: node-groups.list
    http:
      - *maps
      - request: GET /1.0/server_groups
        reply: {json: [{id: grp-a, servers: []}]}
    result: {groups: [{id: grp-a, instances: [], handle: {$contains: img-new}}]}
---
name: a group that cannot be read is neither dropped nor fatal to the others
settings: {cluster-name: k8s.example, client: cli-1, client-secret: s}
steps:
  - call: node-groups.list
    http:
      - request: GET /1.0/config_maps
        reply:
          json:
            - {id: cfg-1, name: a.k8s.example, data: {server_group: grp-a, min: "0", max: "3", image: ubuntu, type: nano}}
            - {id: cfg-2, name: b.k8s.example}
      - request: GET /1.0/server_groups
        reply: {json: [{id: grp-a, servers: []}, {id: grp-b, servers: []}]}
      - request: GET /1.0/images
        reply: {status: 503}
      - request: GET /1.0/config_maps/cfg-2
        reply: {json: {id: cfg-2, data: {server_group: grp-b, min: "0", max: "3", image: img-1, type: nano}}}
      - request: GET /1.0/images/img-1
        reply: {json: {id: img-1, status: available}}
      - request: GET /1.0/server_types
        reply: {json: [{id: typ-1, handle: nano, status: available, cores: 1, ram: 512, disk_size: 0}]}
    result: {groups: [{id: grp-b}], unreadable: [grp-a]}
