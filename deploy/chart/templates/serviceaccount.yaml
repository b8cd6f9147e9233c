{{- if dig "serviceAccount" "create" true .Values.AsMap -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "davit.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labels" . | nindent 4 }}
  annotations: {{ toJson (.Values.serviceAccount).annotations }}
{{- end }}
