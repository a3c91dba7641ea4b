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
    {{- else }}
    # With no topic named, KEDA counts every topic on which the group has commits.
    - type: kafka
      metadata:
        bootstrapServers: {{ join "," $kafka.brokers | quote }}
        consumerGroup: {{ quote $kafka.group }}
        offsetResetPolicy: {{ $kafka.start_from | default "earliest" }}
        lagThreshold: {{ int .Values.keda.lagThreshold | quote }}
        excludePersistentLag: "true" # more pods do not help a partition that one record holds
    {{- end }}
      {{- with .Values.keda.authentication }}
      authenticationRef: {name: {{ . }}}
      {{- end }}
{{- end }}
