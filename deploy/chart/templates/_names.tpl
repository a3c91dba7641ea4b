{{- define "pillion.name" -}}
{{ .Values.name | default .Release.Name }}
{{- end }}

{{- define "pillion.selectorLabels" -}}
{{ .Values.selectorLabels | default (dict "app.kubernetes.io/name" (include "pillion.name" .)) | toYaml }}
{{- end }}

{{/* Empty when the chart grants nothing: only a StatefulSet's pods ask the Kubernetes API. */}}
{{- define "pillion.grantsAccess" -}}
{{ if and .Values.rbac.enabled (eq .Values.kind "StatefulSet") }}true{{ end }}
{{- end }}

{{- define "pillion.serviceAccountName" -}}
{{ .Values.podSpec.serviceAccountName | default (include "pillion.grantsAccess" . | empty | ternary "default" (include "pillion.name" .)) }}
{{- end }}
