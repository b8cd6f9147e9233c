{{- if (.Values.prometheusRule).enabled -}}
{{- $options := .Values.prometheusRule -}}
{{- if not (or $options.job (.Values.podMonitor).enabled) -}}
  {{- fail "the alerts need Davit's series: set podMonitor.enabled, or give your own scrape job as prometheusRule.job" -}}
{{- end -}}
{{- /* The Prometheus Operator names a PodMonitor's job NAMESPACE/NAME. */ -}}
{{- $job := default (printf "%s/%s" .Release.Namespace (include "davit.name" .)) $options.job -}}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups -}}
{{- $disabled := default list $options.disabled -}}
{{- $names := list -}}
{{- $rules := list -}}
{{- range $rule := $group.rules -}}
  {{- $names = append $names $rule.alert -}}
  {{- $_ := set $rule "expr" (replace `job="davit"` (printf "job=%q" $job) $rule.expr) -}}
  {{- if not (has $rule.alert $disabled) }}{{ $rules = append $rules $rule }}{{ end -}}
{{- end -}}
{{- range $disabled -}}
  {{- if not (has . $names) -}}
    {{- fail (printf "prometheusRule.disabled: there is no alert named `%s`; the alerts are %s" . (join ", " $names)) -}}
  {{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "davit.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labelsWith" (dict "root" . "more" $options.labels) | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
