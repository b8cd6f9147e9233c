name: growth stops at the first failure, and says what it made
settings: {cluster-name: k8s.example, client: app-1, client-secret: s, user-name: ann, password: p, account: acc-1}
define:
  - &group
    id: grp-a
    name: a.k8s.example
    handle: >-
      {"image": {"id": "img-1", "status": "available"},
       "server_type": {"id": "typ-1", "status": "available", "cores": 1, "ram": 512, "disk_size": 0},
       "user_data": "am9pbi10b2tlbi0xMjM0NTY3OA==", "server_groups": ["grp-a"], "labels": [], "taints": []}
  - &made
    request: POST /1.0/servers?account_id=acc-1
    json:
      $exactly:
        {name: auto.a.k8s.example, image: img-1, server_type: typ-1, user_data: am9pbi10b2tlbi0xMjM0NTY3OA==, server_groups: [grp-a]}
    reply: {status: 202, json: {id: srv-1, status: creating}}
steps:
  - call: node-groups.grow
    with: {group: *group, count: 3}
    http:
      - *made
      - request: POST /1.0/servers
        reply: {status: 403, json: {error_name: Forbidden, errors: [Account limit reached]}}
    result: {made: [{id: "brightbox://srv-1", state: creating}], stopped-by: {kind: no-capacity}}
  - call: node-groups.grow
    with: {group: *group, count: 3}
    http:
      - request: POST /1.0/servers
        reply: {status: 502}
    result: {made: [], stopped-by: {kind: unknown-outcome}}
  - call: node-groups.grow
    with: {group: *group, count: 1}
    http:
      - request: POST /1.0/servers
        reply: {status: 422, json: {errors: ["bad user data: am9pbi10b2tlbi0x..."]}}
    result: {stopped-by: {kind: invalid, message: {$lacks: am9pbi}}}
---
name: removing what has gone succeeds, and a locked server is an error
settings: {cluster-name: k8s.example, client: cli-1, client-secret: s}
define:
  - &conflict
    request: DELETE /1.0/servers/srv-1
    reply: {status: 409, json: {error_name: resource_conflict, errors: [conflicting states]}}
steps:
  - call: node-groups.remove
    with: &server {group: {id: grp-a}, instance: "brightbox://srv-1"}
    http: [{request: DELETE /1.0/servers/srv-1, reply: {status: 404}}]
  - call: node-groups.remove
    with: *server
    http: [*conflict, {request: GET /1.0/servers/srv-1, reply: {json: {id: srv-1, status: deleting}}}]
  - call: node-groups.remove
    with: *server
    http: [*conflict, {request: GET /1.0/servers/srv-1, reply: {json: {id: srv-1, status: active}}}]
    error: {message: {$contains: conflicting states}}
---
name: a user must name an account
settings: {cluster-name: k8s.example, client: app-1, client-secret: s, user-name: ann, password: p}
steps:
  - call: provider.configure
    error: {kind: invalid, message: {$contains: account}}
