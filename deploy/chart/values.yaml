# docs/helm.md describes every value. A key that is not listed there fails the install.

image:
  # Build it from a package, as docs/installing.md says, and push it where the cluster can pull it.
  repository: davit
  # Empty for the chart's appVersion. Quote a tag that looks like a number.
  tag: ""
  # Such as sha256:…; the image is then pulled by it, whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Replicas divide the nodes between them, and adopt those of one that dies.
replicaCount: 2

# davit.toml. The RBAC rules are derived from its nodes' names and namespaces.
# An upgrade that changes only this restarts nothing: Davit reloads the file.
config: |
  [[node]]
  name = "davit-sim"
  provider = "sim"
  port = 10250
# Where `config` is stored: ConfigMap, Secret, or auto for a Secret if it holds a credential.
configStorage: auto
# Set this to false for an image that knows keys or providers which this chart does not.
validateConfig: true

# Files that are kept in a Secret and mounted beside davit.toml, so that `config` can refer to them by name.
credentials:
  # File names and their contents.
  files: {}
  # A Secret of your own in the release's namespace. Each key becomes a file.
  existingSecret: ""

logLevel: info
logFormat: json
# /metrics, /healthz and /readyz.
metricsPort: 9090
extraArgs: []

# For components and other files that `config` names by path.
volumes: []
volumeMounts: []
env: []

rbac:
  create: true
  # Lets nodes make volumes for claims, for which Davit must be able to write any PersistentVolume.
  volumes: false
serviceAccount:
  create: true
  # Empty for the Deployment's name. Required if `create` is false.
  name: ""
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
# Davit is kept off virtual nodes whatever this says. A podAntiAffinity replaces the one that spreads the replicas.
affinity: {}
priorityClassName: ""

# A Service for the ports of the nodes in `config` that have a tunnel.
tunnelService:
  enabled: false
  type: LoadBalancer
  annotations: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# The next two need the Prometheus Operator. Give them the labels that your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # The `job` label of Davit's series. Empty for the one that the PodMonitor gives them.
  job: ""
  # The names of alerts to leave out.
  disabled: []

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
