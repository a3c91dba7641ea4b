{{- if .Values.keda.enabled }}
{{- $kafka := .Values.config.kafka }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "pillion.name" . }}
spec:
  scaleTargetRef: {kind: {{ .Values.kind }}, name: {{ include "pillion.name" . }}}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  triggers:
    {{- if .Values.keda.prometheus }}
    {{- if not .Values.keda.minReplicas }}
    {{- fail "with keda.prometheus, keda.minReplicas must be at least 1: only a running sidecar reports its backlog" }}
    {{- end }}
    {{- $job := printf "{job=\"%s/%s\"}" .Release.Namespace (include "pillion.name" .) }}
    # More pods do not help a key that fails or waits, so its records are left out.
    - type: prometheus
      metadata:
        serverAddress: {{ quote .Values.keda.prometheus }}
        query: sum(pillion_partition_backlog{{ $job }} - pillion_partition_held_up{{ $job }})
        threshold: {{ int .Values.keda.lagThreshold | quote }}
        ignoreNullValues: "false"
      {{- with .Values.keda.authentication }}
      authenticationRef: {name: {{ . }}}
      {{- end }}
    {{- else }}
    {{- /* KEDA runs in a namespace of its own, where a service's bare name does not resolve. */}}
    {{- $brokers := list }}
    {{- range splitList "," (join "," $kafka.brokers | nospace) }}
    {{- $brokers = append $brokers (regexReplaceAll `^([\w-]+)(:\d+)?$` . (printf "${1}.%s.svc${2}" $.Release.Namespace)) }}
    {{- end }}
    {{- $topics := splitList "," (join "," $kafka.topics | nospace) }}
    {{- range .Values.config.routes }}
    {{- $topics = concat $topics (splitList "," (join "," .topics | nospace)) }}
    {{- end }}
    {{- $topics = compact $topics }}
    {{- /* KEDA knows no patterns. With no topic named, it counts all on which the group has commits. */}}
    {{- $names := list }}
    {{- range contains "^" (join "," $topics) | ternary (list "") $topics }}
    {{- $names = append $names (printf "lag%d" (len $names)) }}
    - type: kafka
      name: {{ last $names }}
      metadata:
        bootstrapServers: {{ join "," $brokers | quote }}
        consumerGroup: {{ quote $kafka.group }}
        {{- with . }}
        topic: {{ quote . }}
        {{- end }}
        offsetResetPolicy: {{ $kafka.start_from | default "earliest" }}
        lagThreshold: {{ int $.Values.keda.lagThreshold | quote }}
        excludePersistentLag: "true" # more pods do not help a partition that one record holds
      {{- with $.Values.keda.authentication }}
      authenticationRef: {name: {{ . }}}
      {{- end }}
    {{- end }}
    {{- if gt (len $names) 1 }}
  advanced:
    scalingModifiers: # the sum of the topics' lags; by default only the largest would count
      formula: {{ join " + " $names }}
      target: {{ int .Values.keda.lagThreshold | quote }}
    {{- end }}
    {{- end }}
{{- end }}
