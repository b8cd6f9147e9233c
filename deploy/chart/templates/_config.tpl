{{/*
Reads `config`, fails the install if it has a mistake, and answers with what the other templates need, as JSON:

  nodes            the names of the nodes that sign in as the ServiceAccount
  unconfinedNodes  those of them that have no `namespaces`
  namespaces       the namespaces of the others
  certificates     whether any of them asks the cluster for its serving certificate
  credentials      the keys whose values are credentials
  isSecret         whether `config` is stored in a Secret
  autoscalers      whether it has an [[autoscaler]] table
  tunnels          for each node with a tunnel, the `port` that pods dial and the `targetPort` that Davit listens on
*/}}
{{- define "davit.config" -}}
{{- $file := fromToml .Values.config -}}
{{- if $file.Error }}{{ fail (printf "`config` is not valid TOML: %s" $file.Error) }}{{ end -}}
{{- $validate := dig "validateConfig" true .Values.AsMap -}}
{{- if $validate -}}
  {{- $tables := .Files.Get "files/config-keys.yaml" | fromYaml -}}
  {{- include "davit.check.type" (dict "value" $file "type" (dict "table" "file") "path" "config" "tables" $tables) -}}
{{- end -}}

{{- $defaults := default dict $file.defaults -}}
{{- $nodes := list -}}
{{- range $table := $file.node -}}
  {{- $node := deepCopy $defaults -}}
  {{- range $key, $value := $table }}{{ $_ := set $node $key $value }}{{ end -}}
  {{- /* As in Davit, settings merge entry by entry, and a node's own certificate replaces a default rotation. */ -}}
  {{- $_ := set $node "settings" (merge dict (default dict $table.settings) (default dict $defaults.settings)) -}}
  {{- if $table.tls_cert_file }}{{ $_ := set $node "rotate_server_certificates" $table.rotate_server_certificates }}{{ end -}}
  {{- if not (hasKey $node "name") }}{{ fail "each [[node]] in `config` needs a name" }}{{ end -}}
  {{- $_ := set $node "name" (toString $node.name | trim) -}}
  {{- $nodes = append $nodes $node -}}
{{- end -}}
{{- if $validate }}{{ include "davit.check.file" (dict "root" . "file" $file "nodes" $nodes) }}{{ end -}}

{{- $names := list -}}
{{- $unconfined := list -}}
{{- $namespaces := list -}}
{{- $certificates := false -}}
{{- range $node := $nodes -}}
  {{- /* A node with credentials of its own needs nothing from the ServiceAccount. */ -}}
  {{- if not (or $node.kubeconfig $node.bootstrap_kubeconfig) -}}
    {{- $names = append $names $node.name -}}
    {{- if not (hasKey $node "namespaces") }}{{ $unconfined = append $unconfined $node.name }}{{ end -}}
    {{- range $node.namespaces -}}
      {{- /* Checked even without validateConfig, since a Role with no namespace would become a ClusterRole. */ -}}
      {{- include "davit.check.name" (dict "name" (trim .) "path" (printf "config.node[%s].namespaces" $node.name)) -}}
      {{- $namespaces = append $namespaces (trim .) -}}
    {{- end -}}
    {{- if $node.rotate_server_certificates }}{{ $certificates = true }}{{ end -}}
  {{- end -}}
{{- end -}}

{{- $tunnels := list -}}
{{- range $node := $nodes -}}
  {{- if eq (toString $node.network | trim | lower) "tunnel" -}}
    {{- if not (regexMatch ":[0-9]+$" (toString $node.tunnel_address | trim)) -}}
      {{- fail (printf "config.node[%s] has a tunnel, so it needs `tunnel_address`, as HOST:PORT" $node.name) -}}
    {{- end -}}
    {{- if not $node.tunnel_key_file -}}
      {{- fail (printf "config.node[%s] has a tunnel, whose key must outlast Davit's pods; put the output of `openssl rand -hex 32` in `credentials`, and name that file in `tunnel_key_file`" $node.name) -}}
    {{- end -}}
    {{- $port := trim $node.tunnel_address | splitList ":" | last | atoi -}}
    {{- $targetPort := default $node.tunnel_address $node.tunnel_listen | trim | splitList ":" | last | atoi -}}
    {{- $tunnels = append $tunnels (dict "port" $port "targetPort" $targetPort) -}}
  {{- end -}}
{{- end -}}

{{- $credentials := include "davit.credentialsIn" $file | fromJsonArray -}}
{{- $storage := default "auto" .Values.configStorage -}}
{{- $isSecret := or (eq $storage "Secret") (and (eq $storage "auto") (not (empty $credentials))) -}}
{{- $answer := dict "nodes" $names "unconfinedNodes" $unconfined "namespaces" (uniq $namespaces) "certificates" $certificates -}}
{{- $_ := set $answer "credentials" $credentials -}}
{{- $_ := set $answer "isSecret" $isSecret -}}
{{- $_ := set $answer "autoscalers" (not (empty $file.autoscaler)) -}}
{{- $_ := set $answer "tunnels" $tunnels -}}
{{- toJson $answer -}}
{{- end -}}

{{/* The keys of a parsed davit.toml whose values look like credentials, as a JSON list. */}}
{{- define "davit.credentialsIn" -}}
{{- $places := list -}}
{{- range concat (list (default dict .defaults)) (default list .node) (default list .autoscaler) -}}
  {{- $places = append $places .settings -}}
  {{- range (.grants).endpoints -}}
    {{- /* A credential's `key` is a path, and its `settings` hold only the names of settings. */ -}}
    {{- $places = concat $places (list (pick . "origin" "proxy") (omit (default dict .credential) "key" "settings")) -}}
  {{- end -}}
{{- end -}}
{{- $found := list -}}
{{- range $places -}}
  {{- range $key, $value := . -}}
    {{- $name := include "davit.foldKey" $key -}}
    {{- /* As in a kubeconfig, a `client-key` is a path. */ -}}
    {{- $namesCredential := and (regexMatch "(secret|password|token|key)$" $name) (ne $name "clientkey") -}}
    {{- $isUrlWithLogin := regexMatch "://[^/]*@" (toString $value) -}}
    {{- if and $value (or $namesCredential $isUrlWithLogin) }}{{ $found = append $found $key }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- toJson (uniq $found) -}}
{{- end -}}

{{/* To Davit, the settings `ResourceGroup`, `resource_group` and `resource-group` are one. */}}
{{- define "davit.foldKey" -}}
{{- trim . | lower | replace "-" "" | replace "_" "" -}}
{{- end -}}
