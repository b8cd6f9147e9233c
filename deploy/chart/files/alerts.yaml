# A Prometheus rule file for a scrape job named `davit`. The chart's PrometheusRule puts its own job in that place.
#
# Every replica exports every node, and only the node's owner reports it as Ready. So the rules aggregate by node.
# One cause gives one alert: a node that is signed out or whose backend is away does not also raise the vaguer ones.
groups:
  - name: davit
    rules:
      - alert: DavitDown
        expr: max by (job) (up{job="davit"}) == 0 or absent(up{job="davit"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Davit answers.
          description: Its nodes turn NotReady, and Kubernetes then evicts their pods. Read the log of Davit's pods.

      - alert: DavitReplicaDown
        expr: up{job="davit"} == 0 and on (job) max by (job) (up{job="davit"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Davit's replica {{ $labels.instance }} does not answer.
          description: The other replicas serve its nodes. Read the log of this one.

      - alert: DavitSignedOut
        expr: max by (job, node) (davit_node_signed_out{job="davit"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The cluster rejects Davit's credential for node {{ $labels.node }}.
          description: Run `davit status`, which names the cluster and the file to mend.

      - alert: DavitBackendUnavailable
        expr: min by (job, node) (davit_node_backend_available{job="davit"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Davit cannot use the backend of node {{ $labels.node }}.
          description: >-
            No pod starts or stops there, and pods' statuses are stale, even if the Node is still Ready.
            Run `davit status` for the cause.

      - alert: DavitNodeUnowned
        expr: |-
          max by (job, node) (davit_node_owned{job="davit"}) == 0
          unless max by (job, node) (davit_node_signed_out{job="davit"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Davit holds the Lease of node {{ $labels.node }}.
          description: The API server is out of reach or refuses Davit, or another process holds it. Run `davit status`.

      - alert: DavitNodeNotReady
        expr: |-
          max by (job, node) (davit_node_ready{job="davit"}) == 0
          and max by (job, node) (davit_node_owned{job="davit"}) == 1
          unless min by (job, node) (davit_node_backend_available{job="davit"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Davit reports node {{ $labels.node }} as NotReady.
          description: By default Kubernetes evicts its pods after five minutes. Run `davit status` for the cause.

      - alert: DavitConfigRefused
        expr: min by (job) (davit_config_valid{job="davit"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Davit has not applied the latest edit of its configuration.
          description: The earlier one still serves, but a restart would lose it. Run `davit status` for the mistake.

      - alert: DavitSwapPending
        expr: max by (job, node) (davit_node_swap_pending{job="davit"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The new provider or settings of node {{ $labels.node }} do not serve yet.
          description: The swap was refused, or cannot be shown to be safe. Run `davit status` for the reason.

      - alert: DavitPodsRefused
        expr: max by (job, node, reason) (davit_node_refused_pods{job="davit"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} refuses {{ $value }} pod(s) as {{ $labels.reason }}.
          description: Run `kubectl describe pod` on them. The message names the field or setting to change.

      - alert: DavitNodePanicked
        expr: sum by (job, node) (increase(davit_node_panics_total{job="davit"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A task of node {{ $labels.node }} panicked, and Davit started it again.
          description: This is a bug in Davit. Report it with the panic's lines from the log.

      # `invalid` and `unsupported` are answers about a pod, which DavitPodsRefused covers.
      - alert: DavitProviderCallsFailing
        expr: |-
          sum by (job, node) (rate(davit_provider_calls_total{job="davit", result!~"ok|invalid|unsupported"}[10m]))
            / sum by (job, node) (rate(davit_provider_calls_total{job="davit"}[10m])) > 0.25
          unless min by (job, node) (min_over_time(davit_node_backend_available{job="davit"}[10m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the provider's calls fail on node {{ $labels.node }}."
          description: Run `davit status` for the recent errors.

      # A cause's series begins with its first trap, which increase() cannot see. The second half finds such series.
      - alert: DavitProviderTrapped
        expr: |-
          sum by (job, node, cause) (
            increase(davit_provider_traps_total{job="davit"}[15m]) > 0
            or (davit_provider_traps_total{job="davit"} > 0 unless davit_provider_traps_total{job="davit"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Davit ended a call of the provider of node {{ $labels.node }} ({{ $labels.cause }}).
          description: The provider crashed or broke a limit. Raise the limit in [node.limits], or mend the provider.

      - alert: DavitProviderDenied
        expr: sum by (job, node) (increase(davit_provider_denials_total{job="davit"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The provider of node {{ $labels.node }} made a request outside its grants.
          description: Find `request denied` in the log. Widen the grant only if the provider should make that request.
