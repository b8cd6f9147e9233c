{{- if (.Values.credentials).files -}}
{{- if hasKey .Values.credentials.files "davit.toml" -}}
  {{- fail "credentials.files must not hold davit.toml; give it as `config`, with configStorage: Secret" -}}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "davit.name" . }}-credentials
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labels" . | nindent 4 }}
data:
  {{- range $name, $content := .Values.credentials.files }}
  {{ quote $name }}: {{ b64enc $content | quote }}
  {{- end }}
{{- end }}
