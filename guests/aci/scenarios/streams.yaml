name: exec sends its password first, on ACI's own host, and ends input with Ctrl-D
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: exec.run
    with: {id: {handle: default-web-18eeecfe0cde}, command: [/bin/sh], stdin: "ls\n", tty: true, resize: [[120, 40]]}
    http:
      - request: POST /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde/containers/main/exec
        json: {command: /bin/sh, terminalSize: {rows: 40, cols: 120}}
        reply: {json: {webSocketUri: "wss://b.westus.atlas.cloudapp.azure.com:19390/s", password: key}}
      - request: GET /s
        endpoint: stream-1
        reply: {stream: [{expect: "keyls\n"}, {expect: {hex: "04"}}, {send-text: "bin\r\n"}]}
    output: {stdout: "bin\r\n"}
---
name: attach sends its password as a header
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: attach.run
    with: {id: {handle: default-web-18eeecfe0cde}}
    http:
      - request: POST /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde/containers/main/attach
        reply: {json: {webSocketUri: "wss://b.westus.management.azurecontainer.io/s", password: key}}
      - request: GET /s
        headers: {authorization: key}
        reply: {stream: [{send-text: "hello\n"}]}
    output: {stdout: "hello\n"}
---
name: logs resume after their cursor, and a failure is never an empty log
settings: {resource-group: g, region: westus}
facts: {arm: {arm: 'https://arm.test', subscription: s}}
steps:
  - call: logs.read
    with: {id: {handle: default-web-18eeecfe0cde}, request: {cursor: 1000000000+4}}
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde/containers/main/logs?timestamps=true
        reply: {json: {content: "1970-01-01T00:00:01Z old\n1970-01-01T00:00:01Z new\n"}}
    result: 1000000000+8
    output: {logs: "new\n"}
  - call: logs.read
    with: {id: {handle: default-web-18eeecfe0cde}}
    http:
      - request: GET /subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/default-web-18eeecfe0cde/containers/main/logs
        reply: {status: 404, json: {error: {code: ContainerLogNotAvailable, message: No log yet.}}}
    error: {message: {$contains: No log yet}}
