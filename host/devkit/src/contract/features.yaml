# For each feature, what to add to a pod (`spec`) and to its container (`main`), and a script that succeeds only if the
# feature is honoured. ConfigMap `files` holds `a: "1"`.
init-containers:
  spec: {initContainers: [{name: first, command: ["true"]}]}
  script: "true"
args-without-command:
  main: {command: null, args: [sh, -c, "exit 0"]}
working-dir:
  main: {workingDir: /tmp}
  script: test "$(pwd)" = /tmp
stdin:
  main: {stdin: true}
  script: "! timeout 1 cat"
tty:
  main: {stdin: true, tty: true}
  script: test -t 1
env.pod-ip:
  main: {env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]}
  script: test -n "$IP"
host-ports:
  main: {ports: [{containerPort: 18080, hostPort: 18080}]}
  script: "true"
limits:
  main: {resources: {limits: {cpu: 500m, memory: 512Mi}}}
  # The limit may be on a cgroup above the container's own.
  script: |
    group=$(grep -E '^0::|:memory:' /proc/self/cgroup | head -n 1 | cut -d: -f3)/
    while [ -n "$group" ]; do
      group=${group%/*}
      limit=$(cat /sys/fs/cgroup$group/memory.max /sys/fs/cgroup/memory$group/memory.limit_in_bytes 2>/dev/null)
      [ "$limit" -le 1073741824 ] 2>/dev/null && exit 0
    done
    exit 1
volume.files:
  spec: {volumes: [{name: v, configMap: {name: files}}]}
  main: {volumeMounts: &at-v [{name: v, mountPath: /v}]}
  script: test "$(cat /v/a)" = 1
volume.modes:
  spec: {volumes: [{name: v, configMap: {name: files, defaultMode: 0o751}}]}
  main: {volumeMounts: *at-v}
  script: test "$(stat -Lc %a /v/a)" = 751
volume.empty-dir:
  spec: {volumes: [{name: v, emptyDir: {}}]}
  main: {volumeMounts: *at-v}
  script: touch /v/new
volume.empty-dir.memory:
  spec: {volumes: [{name: v, emptyDir: {medium: Memory}}]}
  main: {volumeMounts: *at-v}
  script: test "$(stat -fc %T /v)" = tmpfs
volume.host-path:
  spec: {volumes: [{name: v, hostPath: {path: /etc}}]}
  main: {volumeMounts: [{name: v, mountPath: /v, readOnly: true}]}
  script: test -e /v/passwd
volume.sub-path:
  spec: {volumes: [{name: v, configMap: {name: files}}]}
  main: {volumeMounts: [{name: v, mountPath: /one, subPath: a}]}
  script: test "$(cat /one)" = 1
tokens:
  spec: {volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: token}}]}}]}
  main: {volumeMounts: *at-v}
  script: test -s /v/token
security.user:
  main: {securityContext: {runAsUser: 1234, runAsGroup: 2345}}
  script: test "$(id -u):$(id -g)" = 1234:2345
security.groups:
  spec: {securityContext: {supplementalGroups: [3456]}}
  script: id -G | grep -qw 3456
security.capabilities:
  main: {securityContext: {capabilities: {drop: [ALL]}}}
  script: grep -q 'CapBnd:.0*$' /proc/self/status
security.privileged:
  main: {securityContext: {privileged: true}}
  script: mount -t tmpfs none /tmp
security.no-new-privileges:
  main: {securityContext: {allowPrivilegeEscalation: false}}
  script: grep -q 'NoNewPrivs:.1' /proc/self/status
security.read-only-root:
  main: {securityContext: {readOnlyRootFilesystem: true}}
  script: "! touch /new"
security.seccomp:
  main: {securityContext: {seccompProfile: {type: RuntimeDefault}}}
  script: grep -q 'Seccomp:.2' /proc/self/status
sysctls:
  spec: {securityContext: {sysctls: [{name: net.ipv4.ip_local_port_range, value: 2000 3000}]}}
  script: grep -q ^2000 /proc/sys/net/ipv4/ip_local_port_range
host-network:
  spec: {hostNetwork: true}
  script: test "$(hostname)" != contract-host-network
host-pid:
  spec: {hostPID: true}
  script: test $$$$ != 1
host-ipc:
  spec: {hostIPC: true}
  script: "true"
share-processes:
  spec: {shareProcessNamespace: true}
  script: test $$$$ != 1
hostname:
  spec: {hostname: chosen}
  script: test "$(hostname)" = chosen
host-aliases:
  spec: {hostAliases: [{ip: 192.0.2.7, hostnames: [alias.test]}]}
  script: grep -q alias.test /etc/hosts
dns:
  spec: {dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.53]}}
  script: grep -q 192.0.2.53 /etc/resolv.conf
termination-message:
  main: {terminationMessagePath: /tmp/message}
  script: printf bye >/tmp/message
  message: bye
