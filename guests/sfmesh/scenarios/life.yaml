name: the network comes first, and a pod without ports gets no gateway
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.create
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/networks/default-web-18eeecfe0cde
        reply: {status: 404}
      - request: PUT /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/networks/default-web-18eeecfe0cde
        json: {properties: {kind: Local, networkAddressPrefix: 10.0.0.4/22}}
        reply: {status: 202}
    result: {again-ms: 2000}
  - call: workloads.create
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/networks/default-web-18eeecfe0cde
        reply: {json: {name: n, tags: {UID: 11111111-2222-3333-4444-555555555555, NodeName: test-node}}}
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/default-web-18eeecfe0cde
        reply: {status: 404}
      - request: PUT /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/default-web-18eeecfe0cde
        json: {properties: {services: [{name: default-web-18eeecfe0cde-service, properties: {replicaCount: 1}}]}}
        reply: {status: 202}
    result: {handle: default-web-18eeecfe0cde, again-ms: null}
    output: {events: [{reason: MayRunAgain}]}
---
name: missing tags, a failed replica read and a transport error are answers, not crashes
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.observe
    with: {ids: [{handle: a}, {handle: b}, {handle: c}]}
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/a
        reply: {json: {name: a}}
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/b
        reply: {json: {name: b, tags: {UID: 11111111-2222-3333-4444-555555555555, NodeName: test-node}}}
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/b/services/b-service/replicas/0
        reply: {status: 500}
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/c
        fail: {kind: unavailable, message: reset}
    result: [{ok: null}, {err: {kind: unavailable}}, {err: {kind: unavailable}}]
---
name: an update that changes no image sends no PUT
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: update.spec
    with: {workload: {id: {handle: a}}}
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/a
        reply: {json: {name: a, tags: {UID: 11111111-2222-3333-4444-555555555555, NodeName: test-node}}}
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/a/services/a-service
        reply: {json: {properties: {codePackages: [{name: main, image: "busybox:1.36"}]}}}
---
name: virtual-kubelet's untagged network goes with its pod, unless another pod now has the name
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.delete
    with: {id: {handle: web}}
    http:
      - &gone
        request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/web
        reply: {status: 404}
      - *gone
      - &no-gateway
        request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/gateways/web
        reply: {status: 404}
      - &network
        request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/networks/web
        reply: {json: {name: web}}
      - request: DELETE /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/networks/web
        reply: {status: 202}
    result: {again-ms: 2000}
  - call: workloads.delete
    with: {id: {handle: web}}
    http:
      - &taken
        request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/applications/web
        reply: {json: {name: web, tags: {UID: other, NodeName: test-node}}}
      - *taken
      - *no-gateway
      - *network
    result: {again-ms: null}
