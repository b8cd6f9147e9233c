{{/*
Checks of `config`. Each renders nothing, or fails the install with the place of the mistake and its fix.
They quote names and keys, but never a setting's value, which may be a credential.
*/}}

{{/* Checks a value and all that it holds against files/config-keys.yaml. Takes value, type, path and tables. */}}
{{- define "davit.check.type" -}}
{{- $value := .value -}}
{{- $kind := kindOf $value -}}
{{- if kindIs "string" .type -}}
  {{- if and (eq .type "text") (ne $kind "string") -}}
    {{- fail (printf "%s must be text in quotes" .path) -}}
  {{- else if and (eq .type "boolean") (ne $kind "bool") -}}
    {{- fail (printf "%s must be true or false, without quotes" .path) -}}
  {{- else if and (eq .type "count") (not (and (eq $kind "int64") (gt $value 0))) -}}
    {{- fail (printf "%s must be a whole number above 0, without quotes" .path) -}}
  {{- else if and (eq .type "value") (has $kind (list "slice" "map")) -}}
    {{- fail (printf "%s must be one value, not a list or a table (a key that holds a dot needs quotes around it)" .path) -}}
  {{- else if eq .type "taint" -}}
    {{- include "davit.check.taint" . -}}
  {{- end -}}
{{- else if .type.words -}}
  {{- $word := toString $value -}}
  {{- if .type.scoped }}{{ $word = splitList ":" $word | first }}{{ end -}}
  {{- if not (has ($word | trim | lower | replace "_" "-") .type.words) -}}
    {{- fail (printf "%s cannot be `%v`; use one of %s" .path $value (join ", " .type.words)) -}}
  {{- end -}}
{{- else if .type.list -}}
  {{- if ne $kind "slice" -}}
    {{- fail (printf "%s must be a list: put its values in [ ], or its table's header in [[ ]]" .path) -}}
  {{- end -}}
  {{- range $index, $entry := $value -}}
    {{- $label := add1 $index -}}
    {{- if and (kindIs "map" $entry) $entry.name }}{{ $label = $entry.name }}{{ end -}}
    {{- include "davit.check.type" (dict "value" $entry "type" $.type.list "path" (printf "%s[%v]" $.path $label) "tables" $.tables) -}}
  {{- end -}}
{{- else -}}
  {{- if ne $kind "map" }}{{ fail (printf "%s must be a table" .path) }}{{ end -}}
  {{- range $key, $entry := $value -}}
    {{- $type := $.type.map -}}
    {{- if $.type.table -}}
      {{- $known := get $.tables $.type.table -}}
      {{- if not (hasKey $known $key) -}}
        {{- $advice := include "davit.check.choices" (dict "written" $key "known" (keys $known)) -}}
        {{- fail (printf "%s has no key `%s`%s" $.path $key $advice) -}}
      {{- end -}}
      {{- $type = get $known $key -}}
    {{- end -}}
    {{- include "davit.check.type" (dict "value" $entry "type" $type "path" (printf "%s.%s" $.path $key) "tables" $.tables) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes value and path. */}}
{{- define "davit.check.taint" -}}
{{- $text := toString .value -}}
{{- if kindIs "map" .value -}}
  {{- $isWhole := and .value.key (empty (omit .value "key" "value" "effect")) -}}
  {{- $text = ternary (printf "%v:%v" .value.key .value.effect) "" (not (empty $isWhole)) -}}
{{- end -}}
{{- if not (regexMatch `(?i).:\s*(NoSchedule|PreferNoSchedule|NoExecute)\s*$` $text) -}}
  {{- fail (printf `%s must be "KEY=VALUE:EFFECT" or { key, value, effect }, and the effect NoSchedule, PreferNoSchedule or NoExecute` .path) -}}
{{- end -}}
{{- end -}}

{{/* The name of a node or a namespace. Takes name and path. */}}
{{- define "davit.check.name" -}}
{{- if not (regexMatch `^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$` .name) -}}
  {{- fail (printf "%s: `%s` is not a valid name; use lower-case letters, digits, `-` and `.`, with a letter or digit at each end" .path .name) -}}
{{- end -}}
{{- end -}}

{{/* What no single key shows. Takes root, file, and nodes with the defaults applied. */}}
{{- define "davit.check.file" -}}
{{- if not (or (hasKey .file "node") .file.autoscaler) -}}
  {{- fail "config has no [[node]] table; to run no node at all, write `node = []`" -}}
{{- end -}}

{{- $providers := .root.Files.Get "files/providers.yaml" | fromYaml -}}
{{- /* That folder can add providers and replace bundled ones, and the chart cannot see into it. */ -}}
{{- range .root.Values.env }}{{ if eq .name "DAVIT_PROVIDERS" }}{{ $providers = dict }}{{ end }}{{ end -}}

{{- $names := dict -}}
{{- $listeners := dict -}}
{{- range $node := .nodes -}}
  {{- $path := printf "config.node[%s]" $node.name -}}
  {{- include "davit.check.name" (dict "name" $node.name "path" $path) -}}
  {{- if hasKey $names $node.name }}{{ fail (printf "%s: two nodes have this name; give each its own" $path) }}{{ end -}}
  {{- $_ := set $names $node.name true -}}

  {{- $written := dig "port" 10250 $node | toString | trim -}}
  {{- $port := atoi $written -}}
  {{- if or (not (regexMatch `^\+?[0-9]{1,5}$` $written)) (gt $port 65535) -}}
    {{- fail (printf "%s.port must be a number up to 65535" $path) -}}
  {{- end -}}
  {{- if eq $port (int $.root.Values.metricsPort) -}}
    {{- fail (printf "%s has port %d, which is metricsPort; change one of the two" $path $port) -}}
  {{- end -}}
  {{- $listener := printf "%v:%d" (coalesce $node.listen $node.node_ip) $port -}}
  {{- if and (ne $port 0) (hasKey $listeners $listener) -}}
    {{- fail (printf "%s has port %d, as has node %s; give each node its own `port`" $path $port (get $listeners $listener)) -}}
  {{- end -}}
  {{- $_ := set $listeners $listener $node.name -}}

  {{- include "davit.check.provider" (dict "table" $node "path" $path "providers" $providers) -}}
{{- end -}}
{{- range $index, $table := .file.autoscaler -}}
  {{- $path := printf "config.autoscaler[%v]" (default (add1 $index) $table.name) -}}
  {{- include "davit.check.provider" (dict "table" $table "path" $path "providers" $providers) -}}
{{- end -}}
{{- end -}}

{{/* Checks a bundled provider's name and settings against files/providers.yaml. Takes table, path and providers. */}}
{{- define "davit.check.provider" -}}
{{- $written := required (printf "%s needs a `provider`" .path) .table.provider | trim | lower -}}
{{- $isFileOrReference := regexMatch "[/.]" $written -}}
{{- if and .providers (not $isFileOrReference) -}}
  {{- $name := dig "aliases" $written $written .providers -}}
  {{- if not (hasKey .providers.settings $name) -}}
    {{- $advice := include "davit.check.choices" (dict "written" $written "known" (keys .providers.settings)) -}}
    {{- $others := "Give any other by its path or oci:// reference, or name its folder as DAVIT_PROVIDERS in `env`" -}}
    {{- fail (printf "%s: no provider named `%s` is bundled%s. %s" .path $written $advice $others) -}}
  {{- end -}}

  {{- $known := get .providers.settings $name -}}
  {{- range (.table.grants).endpoints -}}
    {{- /* A credential may take its parameters from settings that the provider does not declare. */ -}}
    {{- $known = concat $known (values (default dict (.credential).settings)) -}}
  {{- end -}}
  {{- $folded := include "davit.foldKey" (join " " $known) | splitList " " -}}
  {{- range $key, $_ := .table.settings -}}
    {{- if not (has (include "davit.foldKey" $key) $folded) -}}
      {{- $advice := include "davit.check.choices" (dict "written" $key "known" $known) -}}
      {{- fail (printf "%s: provider %s has no setting `%s`%s" $.path $name $key $advice) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The end of a message about an unknown word: the likely one, if any, and all of them. Takes written and known. */}}
{{- define "davit.check.choices" -}}
{{- $written := include "davit.foldKey" .written -}}
{{- $likely := "" -}}
{{- $nearest := 4 -}}
{{- range sortAlpha .known -}}
  {{- $known := include "davit.foldKey" . -}}
  {{- $sameStart := or (hasPrefix $written $known) (hasPrefix $known $written) -}}
  {{- $sameLetters := deepEqual (splitList "" $written | sortAlpha) (splitList "" $known | sortAlpha) -}}
  {{- $distance := max (sub (len $known) (len $written)) (sub (len $written) (len $known)) -}}
  {{- if and (or $sameStart $sameLetters) (lt $distance $nearest) }}{{ $likely = . }}{{ $nearest = $distance }}{{ end -}}
{{- end -}}
{{- with $likely }} (did you mean `{{ . }}`?){{ end }}; use one of {{ sortAlpha .known | join ", " -}}
{{- end -}}
