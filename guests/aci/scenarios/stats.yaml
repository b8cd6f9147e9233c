name: a minute's average becomes a running total, and pods take turns within the read budget
settings: {resource-group: g, region: westus, reads-per-hour: 1200}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
define:
  - &pods {ids: [{uid: a, handle: a}, {uid: b, handle: b}]}
  - &figures
    json:
      value:
        - name: {value: CpuUsage}
          timeseries:
            - metadatavalues: &main [{name: {value: containername}, value: main}]
              data: [{average: 900}, {average: 500}, {}]
        - {name: {value: MemoryUsage}, timeseries: [{metadatavalues: *main, data: [{average: 4096.5}]}]}
steps:
  - call: stats.read
    with: *pods
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/a/providers/Microsoft.Insights/metrics
        query: {timespan: "2023-12-31T23:55:00Z/2024-01-01T00:00:00Z", metricnames: "CpuUsage,MemoryUsage"}
        reply: *figures
    result: [[{name: main, cpu-nanoseconds: 30000000000, working-set-bytes: 4096}], []]
  - advance: 10s
    call: stats.read
    with: *pods
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/b/providers/Microsoft.Insights/metrics
        reply: {status: 403}
    result: [[{cpu-nanoseconds: 35000000000}], []]
  - advance: 10m
    call: stats.read
    with: *pods
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/a/providers/Microsoft.Insights/metrics
        reply: {json: {value: []}}
    result: [[], []]
