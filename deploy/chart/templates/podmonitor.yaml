{{- if (.Values.podMonitor).enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "davit.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labelsWith" (dict "root" . "more" .Values.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "davit.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      # Davit's `node` label names a virtual node, and must win over a target label for the machine that Davit runs on.
      honorLabels: true
      {{- with .Values.podMonitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
