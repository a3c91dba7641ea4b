{{/*
`config` as environment variables. Unlike a ConfigMap they keep the container self-contained,
roll the pods when they change, and are seen by `kubectl exec ... pillion status`.
*/}}
{{- define "pillion.settings" -}}
{{- $config := deepCopy .Values.config }}
{{- range ternary (list "brokers" "group" "topics") (list "brokers" "group") (empty $config.routes) }}
  {{- if not (dig "kafka" . "" $config) }}{{ fail (printf "set `config.kafka.%s`" .) }}{{ end }}
{{- end }}
{{- range $name, $_ := $config.routes }}
  {{- if not (regexMatch `^[a-zA-Z0-9]+(_[a-zA-Z0-9]+)*$` $name) }}
    {{- fail (printf "name the route `%s` with letters and digits, and single underscores between" $name) }}
  {{- end }}
{{- end }}
{{- if hasKey ($config.member | default dict) "drain_timeout" }}
  {{- fail "set `drainSeconds` in place of `config.member.drain_timeout`, so that the grace period follows it" }}
{{- end }}
{{- /* By the time a native sidecar is signalled, no app is left to answer. */}}
{{- $member := dict "drain_timeout" (printf "%ds" (ternary 0 (int .Values.drainSeconds) .Values.native)) }}
{{- /* A Deployment's random suffix can be all digits, which would pass for an ordinal. */}}
{{- if eq .Values.kind "Deployment" }}{{ $_ := set $member "on_stop" "leave" }}{{ end }}
{{- include "pillion.setting" (list list (merge $config (dict "member" $member))) }}
{{- end }}

{{/* Takes a path of keys and the value there. */}}
{{- define "pillion.setting" -}}
{{- $path := first . }}
{{- $value := last . }}
{{- $key := join "." $path }}
{{- if kindIs "map" $value }}
  {{- range $name, $inner := $value }}
    {{- include "pillion.setting" (list (append $path $name) $inner) }}
  {{- end }}
{{- else if not (kindIs "invalid" $value) }}
  {{- /* Dots, hyphens and underscores all become underscores in a variable's name. */}}
  {{- $words := regexReplaceAll `[\W_]+` (regexReplaceAll `^routes\.[^.]+\.` (lower $key) "") "_" }}
  {{- $marks := ternary `auth|key|token|secret|pass|cookie|credential|signature` `pass|secret|token|jaas|kinit|key_pem|oauthbearer_config` (hasPrefix "push_headers_" $words) }}
  {{- if and (regexMatch $marks $words) (not (regexMatch `_(file|location|url)$` $words)) }}
    {{- fail (printf "`config.%s` would show in the pod spec: mount it with `secrets` and name the file, or use `env` with a secretKeyRef" $key) }}
  {{- end }}
  {{- $texts := list }}
  {{- range ternary $value (list $value) (kindIs "slice" $value) }}
    {{- /* toJson, because a large number would print as 1e+06. */}}
    {{- $text := ternary . (toJson .) (kindIs "string" .) }}
    {{- if and (kindIs "slice" $value) (contains "," $text) }}
      {{- fail (printf "an item of `config.%s` has a comma, which would split it: %s" $key $text) }}
    {{- end }}
    {{- $texts = append $texts $text }}
  {{- end }}
  {{- /* Kubernetes expands $(NAME) in a value, and turns $$ into $. */}}
- {name: PILLION__{{ regexReplaceAll `\W` (join "__" $path) "_" | upper }}, value: {{ join "," $texts | replace "$" "$$" | quote }}}
{{- end }}
{{- end }}
