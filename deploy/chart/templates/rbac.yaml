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
    name: {{ include "davit.serviceAccountName" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{ end }}

{{- define "davit.rules.cluster" }}
# RBAC cannot limit `create` by name.
- {apiGroups: [""], resources: [nodes], verbs: [create]}
- {apiGroups: [""], resources: [nodes], resourceNames: {{ toJson .names }}, verbs: [get, list, watch, patch]}
{{- if gt (len .names) 8 }}
# This many nodes share one watch.
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
- {apiGroups: [""], resources: [nodes/status], resourceNames: {{ toJson .names }}, verbs: [patch]}
# A pod of any namespace can be bound to a node, and must then be refused and let go.
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "davit.rules.leases" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson .names }}, verbs: [get, list, watch, update]}
{{- if gt (len .names) 8 }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
{{- end }}
{{- end }}

{{- define "davit.rules.clientCa" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
{{- end }}

{{- define "davit.rules.inputs" }}
- {apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
{{- if .tunnels }}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
{{- end }}
# For `davit check`. In a Role, this covers only the Role's own namespace.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
{{- end }}

{{- define "davit.rules.volumes" }}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
# A claim of any namespace can select a node, and must then be told that the node does not serve it.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
{{- end }}

{{- define "davit.rules.certificates" }}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get]}
{{- end }}

{{- $needs := include "davit.config" . | fromJson }}
{{- /* An empty resourceNames would mean every name. */}}
{{- if and (dig "rbac" "create" true .Values.AsMap) $needs.nodes }}
{{- $of := dict "names" $needs.nodes "tunnels" $needs.tunnels }}
{{- include "davit.role" (dict "root" . "suffix" "" "rules" (include "davit.rules.cluster" $of)) }}
{{- include "davit.role" (dict "root" . "suffix" ":leases" "namespace" "kube-node-lease" "rules" (include "davit.rules.leases" $of)) }}
{{- include "davit.role" (dict "root" . "suffix" ":client-ca" "namespace" "kube-system" "rules" (include "davit.rules.clientCa" $of)) }}
{{- if $needs.unconfinedNodes }}
{{- include "davit.role" (dict "root" . "suffix" ":inputs" "rules" (include "davit.rules.inputs" $of)) }}
{{- else }}
{{- range $needs.namespaces }}
{{- include "davit.role" (dict "root" $ "suffix" ":inputs" "namespace" . "rules" (include "davit.rules.inputs" $of)) }}
{{- end }}
{{- end }}
{{- if dig "rbac" "volumes" false .Values.AsMap }}
{{- include "davit.role" (dict "root" . "suffix" ":volumes" "rules" (include "davit.rules.volumes" $of)) }}
{{- end }}
{{- if $needs.certificates }}
{{- include "davit.role" (dict "root" . "suffix" ":certificates" "rules" (include "davit.rules.certificates" $of)) }}
{{- end }}
{{- end }}
