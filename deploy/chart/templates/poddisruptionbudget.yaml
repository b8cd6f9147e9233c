{{- if dig "podDisruptionBudget" "enabled" true .Values.AsMap -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "davit.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ dig "podDisruptionBudget" "maxUnavailable" 1 .Values.AsMap | toJson }}
  # Replicas can be unready because of a backend or a credential, which must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "davit.selector" . | nindent 6 }}
{{- end }}
