{{- if (.Values.grafanaDashboard).enabled -}}
{{- $labels := dig "grafanaDashboard" "labels" (dict "grafana_dashboard" "1") .Values.AsMap -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "davit.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labelsWith" (dict "root" . "more" $labels) | nindent 4 }}
  annotations: {{ toJson (default dict .Values.grafanaDashboard.annotations) }}
data:
  davit.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
