{{- $tunnels := (include "davit.config" . | fromJson).tunnels -}}
{{- if (.Values.tunnelService).enabled -}}
{{- if not $tunnels }}{{ fail "tunnelService.enabled is true, but no node in `config` has network = \"tunnel\"" }}{{ end -}}
# Only a node's owner listens, and agents call again until they reach it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "davit.name" . }}-tunnel
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labels" . | nindent 4 }}
  annotations: {{ toJson (default dict .Values.tunnelService.annotations) }}
spec:
  type: {{ default "LoadBalancer" .Values.tunnelService.type }}
  selector: {{- include "davit.selector" . | nindent 4 }}
  ports:
    {{- range $tunnels }}
    - {name: tunnel-{{ int .port }}, port: {{ int .port }}, targetPort: {{ int .targetPort }}}
    {{- end }}
{{- end }}
