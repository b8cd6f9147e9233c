# Once a call sends requests, list each under `http`, with the reply to give:
#
#   - call: workloads.observe
#     http:
#       - request: GET /jobs/11111111-2222-3333-4444-555555555555
#         reply: {status: 404}
#     result: [{ok: null}]
name: a pod runs until it is stopped, and is gone once deleted
steps:
  - call: workloads.create
    with: {workload: {containers: [{name: app}]}}
  - advance: 1m
    call: workloads.observe
    result:
      - ok: {state: active, containers: [{name: app, ready: true, state: {running: "2024-01-01T00:00:00Z"}}]}
  - call: workloads.stop
    result: {report: {state: stopped, containers: [{state: {terminated: {exit-code: 143}}}]}}
  - call: workloads.delete
  - call: workloads.observe
    result: [{ok: null}]
---
name: a repeated create changes nothing
steps:
  - call: workloads.create
  - advance: 1m
    call: workloads.create
    result: {report: {containers: [{state: {running: "2024-01-01T00:00:00Z"}}]}}
---
name: the log holds the greeting
settings: {greeting: Ahoy}
steps:
  - call: logs.read
    output: {logs: "Ahoy from web/main\n"}
