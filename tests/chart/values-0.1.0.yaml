image:
  # Build it from deploy/Containerfile, and push it where the cluster can pull it.
  repository: davit
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Replicas divide the nodes between them, and adopt those of one that dies.
replicas: 2

# davit.toml. The RBAC rules are derived from its nodes' names and namespaces.
# An upgrade that changes only this restarts nothing: Davit reloads the file.
config: |
  [[node]]
  name = "davit-sim"
  provider = "sim"
  port = 10250

logLevel: info
logFormat: json
# /metrics, /healthz and /readyz.
metricsPort: 9090
extraArgs: []

# For credentials, certificates and components that `config` names by path.
volumes: []
volumeMounts: []
env: []

serviceAccount:
  annotations: {}

resources:
  requests:
    cpu: 100m
    memory: 128Mi
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
priorityClassName: ""
