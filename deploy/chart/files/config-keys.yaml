# The tables of davit.toml and their keys. tests/e2e/test_chart_config.py compares them with what Davit accepts.
#
# A key's type is one of:
#   text, boolean       a TOML value of that type
#   count               a whole number above 0
#   value               anything but a list or a table
#   taint               "KEY=VALUE:EFFECT", or a table of those three
#   {words: [...]}      one of these, in any letter case and with `_` or `-`
#                       (with `scoped: true` beside it, `:NAMESPACE` may follow)
#   {list: TYPE}        a list
#   {map: TYPE}         a table whose keys the operator chooses
#   {table: NAME}       one of the tables below
#   unchecked           left to Davit

file:
  metrics_addr: value
  cache_dir: text
  budget: {table: budget}
  defaults: {table: node}
  node: {list: {table: node}}
  autoscaler: {list: {table: autoscaler}}

budget:
  calls: count
  streams: count
  memory_mib: count

node:
  name: value
  provider: text
  verify_key: text
  port: value
  node_ip: text
  listen: text
  kubeconfig: text
  capacity: {map: value}
  namespaces: {list: text}
  labels: {map: value}
  taints: {list: taint}
  disable_taint: boolean
  eviction_hard: value
  eviction_pressure_transition_period: value
  eviction_interval: value
  image_gc_high_threshold: value
  image_gc_low_threshold: value
  image_minimum_gc_age: value
  allow: {list: {words: [host-path, host-namespaces, host-ports, capabilities, unconfined, privileged], scoped: true}}
  service_account_tokens: boolean
  os: {words: [linux, windows]}
  network: {words: [backend, bridge, tunnel]}
  tunnel_address: value
  tunnel_listen: text
  tunnel_key_file: text
  tunnel_allow: {list: text}
  tunnel_inbound: boolean
  tunnel_megabits: count
  service_cidr: {list: text}
  network_policy_engine: boolean
  cluster_cidr: {list: text}
  cluster_dns: {list: text}
  cluster_domain: value
  cluster_id: text
  normal_events: boolean
  sweep_interval: value
  backend_outage: {words: [stay-ready, not-ready]}
  sole_replica: value
  client_ca_file: text
  tls_cert_file: text
  tls_private_key_file: text
  rotate_server_certificates: boolean
  bootstrap_kubeconfig: text
  cert_dir: text
  settings: {map: value}
  grants: {table: grants}
  limits: {table: limits}

autoscaler:
  name: text
  provider: text
  verify_key: text
  listen: value
  cert: text
  key: text
  client_ca: text
  settings: {map: value}
  grants: {table: grants}
  limits: {table: limits}

grants:
  files: {list: text}
  pod_networks: {list: text}
  endpoints: {map: {table: endpoint}}

endpoint:
  origin: text
  methods: {list: text}
  paths: {list: text}
  networks: {list: text}
  requests_per_minute: count
  budget: text
  ca_file: text
  proxy: text
  credential: {map: unchecked}

limits:
  memory_mib: count
  node_memory_mib: count
  cpu_ms: count
  cpu_percent: count
  call_seconds: count
  pull_seconds: count
  response_mib: count
  calls: count
  streams: count
  pipes: count
  logs_per_minute: count
  events_per_minute: count
  cache_mib: count
