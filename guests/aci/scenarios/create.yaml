name: a group is made once, and a repeat after an unclear answer only reads it
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.create
    with: {workload: {containers: [{requests: {memory: 134217728}}]}}
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde?api-version=2023-05-01
        reply: {status: 404}
      - request: PUT /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        json:
          location: westus
          tags: {PodName: web, Namespace: default, NodeName: test-node, ClusterName: test-cluster}
          properties:
            containers: [{properties: {resources: {$exactly: {requests: {cpu: 1.0, memoryInGB: 0.2}}}}}]
        reply: {status: 503, json: {error: {code: ServerTimeout, message: The request timed out.}}}
    error: {kind: unknown-outcome}
  - call: workloads.create
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        reply: {json: {name: default-web-18eeecfe0cde, tags: {UID: 11111111-2222-3333-4444-555555555555, NodeName: test-node}}}
    result: {handle: default-web-18eeecfe0cde, report: {state: pending}}
---
name: a group with another pod's UID is neither overwritten nor deleted
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.create
    http:
      - &taken
        request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        reply: {json: {name: default-web-18eeecfe0cde, tags: {UID: other, NodeName: test-node}}}
    error: {kind: invalid, message: {$contains: another owner}}
  - call: workloads.delete
    with: {id: {handle: default-web-18eeecfe0cde}}
    http: [*taken]
    result: {again-ms: null}
---
name: throttling and a full region are retried
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.create
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        reply: {status: 429, headers: {retry-after: 7}}
    error: {kind: throttled, retry-after-ms: 7000}
  - advance: 8s
    call: workloads.create
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        reply: {status: 404}
      - request: PUT /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        reply: {status: 409, json: {error: {code: ServiceUnavailable, message: The region is full.}}}
    error: {kind: no-capacity, message: {$contains: region is full}}
---
name: a subnet that exists with another range is left alone
facts: {arm: {arm: 'https://arm.test', subscription: s}}
settings: {resource-group: g, region: westus, vnet: v, vnet-resource-group: n, subnet: p, subnet-cidr: 10.1.0.0/24}
steps:
  - call: workloads.create
    http:
      - request: GET /subscriptions/s/resourceGroups/n/providers/Microsoft.Network/virtualNetworks/v/subnets/p
        reply: {json: {name: p, properties: {addressPrefix: 10.2.0.0/24}}}
    error: {message: {$contains: subnet-cidr}}
---
name: a subnet without kube-proxy gets a warning
facts: {arm: {arm: 'https://arm.test', subscription: s}}
settings: {resource-group: g, region: westus, vnet: v, subnet: p, master-uri: api.test}
steps:
  - call: workloads.create
    with: {workload: {dns: {servers: [10.0.0.10]}}}
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        reply: {status: 404}
      - request: PUT /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        json: {properties: {extensions: null}}
    output: {events: [{reason: NoKubeProxy, message: {$contains: kube-proxy-dir}}]}
---
name: kube-proxy needs the API server's address
facts: {arm: {arm: 'https://arm.test', subscription: s}}
settings: {resource-group: g, region: westus, vnet: v, subnet: p, kube-proxy-dir: /secret}
steps:
  - call: provider.configure
    error: {kind: invalid, message: {$contains: master-uri}}
