name: a volume is made unless its class asks for an error
steps:
  - call: volumes.create
    with: {request: {access-modes: [ReadWriteMany]}}
    result: {again-ms: null}
  - call: volumes.create
    with: {request: {parameters: {create-error: the disks are full}}}
    error: {kind: unavailable, message: the disks are full}
  - call: volumes.create
    with: {request: {parameters: {type: ssd}}}
    error: {kind: unsupported}
  - call: volumes.delete
    result: {again-ms: null}
