apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "davit.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labels" . | nindent 4 }}
data:
  davit.toml: {{ toJson .Values.config }}
