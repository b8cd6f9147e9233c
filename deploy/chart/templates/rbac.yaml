{{- define "davit.rules.cluster" }}
# RBAC cannot limit `create` by name.
- {apiGroups: [""], resources: [nodes], verbs: [create]}
- {apiGroups: [""], resources: [nodes], resourceNames: {{ toJson .names }}, verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [nodes/status], resourceNames: {{ toJson .names }}, verbs: [patch]}
# A pod of any namespace can be bound to a node, and must then be refused and let go.
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "davit.rules.leases" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson .names }}, verbs: [get, list, watch, update]}
{{- end }}

{{- define "davit.rules.clientCa" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
{{- end }}

{{- define "davit.rules.inputs" }}
- {apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch]}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
{{- end }}

{{- define "davit.rules.certificates" }}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get]}
{{- end }}

{{- $config := fromToml .Values.config }}
{{- if $config.Error }}{{ fail (printf "`config` is not valid TOML: %s" $config.Error) }}{{ end }}
{{- $names := list }}
{{- $namespaces := list }}
{{- $everywhere := false }}
{{- $certificates := false }}
{{- $defaults := default dict $config.defaults }}
{{- range $table := $config.node }}
  {{- $node := deepCopy $defaults }}
  {{- range $key, $value := $table }}{{ $_ := set $node $key $value }}{{ end }}
  {{- /* A node with credentials of its own needs nothing from the ServiceAccount. */}}
  {{- if not (or $node.kubeconfig $node.bootstrap_kubeconfig) }}
    {{- $names = append $names (required "each [[node]] in `config` needs a name" $node.name) }}
    {{- $namespaces = concat $namespaces (default list $node.namespaces) }}
    {{- $everywhere = or $everywhere (not (hasKey $node "namespaces")) }}
    {{- $certificates = or $certificates $node.rotate_server_certificates }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "davit.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "davit.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- /* An empty resourceNames would mean every name. */}}
{{- if $names }}
{{- $of := dict "names" $names }}
{{- include "davit.role" (dict "root" . "suffix" "" "rules" (include "davit.rules.cluster" $of)) }}
{{- include "davit.role" (dict "root" . "suffix" ":leases" "namespace" "kube-node-lease" "rules" (include "davit.rules.leases" $of)) }}
{{- include "davit.role" (dict "root" . "suffix" ":client-ca" "namespace" "kube-system" "rules" (include "davit.rules.clientCa" $of)) }}
{{- range ternary (list "") (uniq $namespaces) $everywhere }}
{{- include "davit.role" (dict "root" $ "suffix" ":inputs" "namespace" . "rules" (include "davit.rules.inputs" $of)) }}
{{- end }}
{{- if $certificates }}
{{- include "davit.role" (dict "root" . "suffix" ":certificates" "rules" (include "davit.rules.certificates" $of)) }}
{{- end }}
{{- end }}
