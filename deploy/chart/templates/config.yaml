{{- $isSecret := (include "davit.config" . | fromJson).isSecret -}}
apiVersion: v1
kind: {{ ternary "Secret" "ConfigMap" $isSecret }}
metadata:
  name: {{ include "davit.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labels" . | nindent 4 }}
data:
  davit.toml: {{ ternary (b64enc .Values.config) .Values.config $isSecret | toJson }}
