name: a running group is stopped, and a delete is done only once the group has gone
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.stop
    with: &held {id: {handle: w}}
    http:
      - &read
        request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/w
        reply: {json: {name: w, tags: &tags {UID: 11111111-2222-3333-4444-555555555555, NodeName: test-node}}}
      - request: POST /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/w/stop
        reply: {status: 204}
    result: {again-ms: 2000}
  - call: workloads.delete
    with: *held
    http:
      - *read
      - request: DELETE /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/w
        reply: {status: 202}
    result: {again-ms: 2000}
  - call: workloads.delete
    with: *held
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/w
        reply: {json: {name: w, tags: *tags, properties: {provisioningState: Deleting}}}
    result: {again-ms: 2000}
  - call: workloads.delete
    with: *held
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/w
        reply: {status: 404}
    result: {again-ms: null}
---
name: a group whose provisioning failed is deleted, since it could yet be billed
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: workloads.stop
    with: {id: {handle: w}}
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/w
        reply:
          json:
            name: w
            tags: {UID: 11111111-2222-3333-4444-555555555555, NodeName: test-node}
            properties: {provisioningState: Failed}
      - request: DELETE /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/w
        reply: {status: 200}
