{{- define "davit.name" -}}
{{- ternary .Release.Name (printf "%s-davit" .Release.Name) (contains "davit" .Release.Name) -}}
{{- end -}}

{{/* For objects outside the release's namespace, where two releases of one name would meet. */}}
{{- define "davit.globalName" -}}
{{- printf "%s:%s" .Release.Namespace (include "davit.name" .) -}}
{{- end -}}

{{- define "davit.selector" -}}
app.kubernetes.io/name: davit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "davit.labels" -}}
{{ include "davit.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A role and its binding. Takes root, suffix, rules and, unless it is for the whole cluster, namespace. */}}
{{- define "davit.role" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $metadata := dict "name" (printf "%s%s" (include "davit.globalName" .root) .suffix) -}}
{{- $_ := set $metadata "labels" (include "davit.labels" .root | fromYaml) -}}
{{- if .namespace }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $metadata.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "davit.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{ end -}}
