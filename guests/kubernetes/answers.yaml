# What `davit translate` pretends that the remote cluster says.
- {request: GET */nodes, status: 403, json: {kind: Status, reason: Forbidden}}
- {request: GET *, status: 404, json: {kind: Status, reason: NotFound}}
