name: virtual-kubelet's group is adopted, after which a poll is one read
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.observe
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde
        reply: {status: 404}
      - &read
        request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web
        reply:
          json:
            name: default-web
            tags: {UID: 11111111-2222-3333-4444-555555555555, NodeName: test-node}
            properties:
              provisioningState: Succeeded
              instanceView: {state: Running}
              ipAddress: {ip: 10.1.0.4}
              containers: [{name: main, properties: {instanceView: {currentState: {state: Running}}}}]
    result: [{ok: {state: active, handle: default-web, ips: [10.1.0.4], containers: [{name: main, ready: true}]}}]
  - call: workloads.observe
    with: {ids: [{handle: default-web}]}
    http: [*read]
  - call: workloads.create
    with: {workload: {id: {handle: default-web}}}
    http: [*read]
---
name: only a 404 means that a group has gone
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.observe
    with: {ids: [{handle: a}, {handle: b}, {handle: c}]}
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/a
        reply: {status: 500, json: {error: {code: InternalServerError, message: not found}}}
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/b
        reply: {json: {}}
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/c
        reply: {status: 404}
    result: [{err: {kind: unavailable}}, {err: {kind: unavailable}}, {ok: null}]
---
name: a list reads every page, and holds only what Davit made for this node
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.list
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups
        reply:
          json:
            value: [{name: untagged}, {name: old, tags: {UID: u1, NodeName: test-node, ClusterName: test-cluster}}]
            nextLink: https://arm.test/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups?$skiptoken=2
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups?$skiptoken=2
        reply:
          json:
            value:
              - {name: ours, tags: {UID: u2, NodeName: test-node, ClusterName: test-cluster, DavitAttempt: "0"}}
              - {name: theirs, tags: {UID: u3, NodeName: other, ClusterName: test-cluster, DavitAttempt: "0"}}
    result: [{uid: u2, handle: ours}]
---
name: a check is one read, and the quota is read every ten minutes and kept through a refusal
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: provider.check
    http:
      - &probe
        request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/davit-check
        reply: {status: 404, json: {error: {code: ResourceNotFound}}}
      - request: GET /subscriptions/s/providers/Microsoft.ContainerInstance/locations/westus/usages
        reply: {json: {value: [{name: {value: ContainerGroups}, limit: 500}]}}
    result: {capacity: {pods: 500}}
  - call: provider.check
    http: [*probe]
  - advance: 11m
    call: provider.check
    http:
      - *probe
      - request: GET /subscriptions/s/providers/Microsoft.ContainerInstance/locations/westus/usages
        reply: {status: 403}
    result: {capacity: {pods: 500}}
---
name: polls take three quarters of 12,000 reads an hour, and all requests together no more than the whole
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: provider.configure
    result:
      polling: {batch: 1, per-minute: 150}
      endpoints: {$contains: {name: arm, requests-per-minute: 200}}
