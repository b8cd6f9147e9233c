{{/*
Names, labels and values that several templates share.

`helm upgrade --reuse-values` keeps the defaults of the chart that was installed. So the templates read each value that
chart 0.1.0 lacks in a way that allows for its absence: with `dig`, or in parentheses.
*/}}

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

{{- define "davit.serviceAccountName" -}}
{{- if dig "serviceAccount" "create" true .Values.AsMap -}}
  {{- default (include "davit.name" .) (.Values.serviceAccount).name -}}
{{- else -}}
  {{- /* Falling back on `default` would give Davit's rights to every pod of the namespace. */ -}}
  {{- required "serviceAccount.create is false, so give serviceAccount.name" .Values.serviceAccount.name -}}
{{- end -}}
{{- end -}}

{{/* `replicas` is another name for `replicaCount`. It has no default, so it was typed if it is there. */}}
{{- define "davit.replicas" -}}
{{- $default := 2 -}}
{{- $count := dig "replicaCount" $default .Values.AsMap | int -}}
{{- if kindIs "invalid" .Values.replicas -}}
  {{- $count -}}
{{- else if has $count (list $default (int .Values.replicas)) -}}
  {{- int .Values.replicas -}}
{{- else -}}
  {{- fail "replicaCount and replicas are one setting and they differ; remove replicas, or pass --set replicas=null" -}}
{{- end -}}
{{- end -}}

{{- define "davit.image" -}}
{{- $image := .Values.image -}}
{{- /* YAML has read 1.10 as 1.1 and 0123 as 83 by this point. Only --set gives whole numbers, and those are exact. */ -}}
{{- if kindIs "float64" $image.tag -}}
  {{- fail "image.tag was read as a number, which can change it (1.10 becomes 1.1); put it in quotes, or pass it with --set-string" -}}
{{- end -}}
{{- if contains ":" (base $image.repository) -}}
  {{- fail "image.repository holds a tag or a digest; move that to image.tag or image.digest" -}}
{{- end -}}
{{- $tag := ternary (toString $image.tag) $image.tag (kindIs "int64" $image.tag) | default .Chart.AppVersion -}}
{{- if not $image.digest -}}
  {{- printf "%s:%s" $image.repository $tag -}}
{{- else if contains "@" (print $image.repository $tag) -}}
  {{- fail "the image has two digests; give it in image.digest alone" -}}
{{- else -}}
  {{- printf "%s@%s" $image.repository $image.digest -}}
{{- end -}}
{{- end -}}

{{/* The operator's affinity, with what Davit needs added to it. */}}
{{- define "davit.affinity" -}}
{{- $affinity := deepCopy (default dict .Values.affinity) -}}

{{- /* Davit cannot run on a node that it serves. Terms are alternatives, so each must say so. */ -}}
{{- $notVirtual := dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet") -}}
{{- $nodeAffinity := default dict $affinity.nodeAffinity -}}
{{- $terms := default (list dict) ($nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms -}}
{{- range $term := $terms -}}
  {{- $_ := set $term "matchExpressions" (append (default list $term.matchExpressions) $notVirtual) -}}
{{- end -}}
{{- $_ := set $nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
{{- $_ := set $affinity "nodeAffinity" $nodeAffinity -}}

{{- if not (hasKey $affinity "podAntiAffinity") -}}
  {{- $_ := set $affinity "podAntiAffinity" (include "davit.spreadReplicas" . | fromYaml) -}}
{{- end -}}
{{- toYaml $affinity -}}
{{- end -}}

{{- define "davit.spreadReplicas" -}}
preferredDuringSchedulingIgnoredDuringExecution:
  - weight: 100
    podAffinityTerm:
      topologyKey: kubernetes.io/hostname
      labelSelector:
        matchLabels: {{- include "davit.selector" . | nindent 10 }}
{{- end -}}

{{/* The chart's labels and the operator's. Takes root and more. */}}
{{- define "davit.labelsWith" -}}
{{- merge (include "davit.labels" .root | fromYaml) (default dict .more) | toYaml -}}
{{- end -}}
