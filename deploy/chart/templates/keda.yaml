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
    # With no topic named, KEDA counts every topic on which the group has commits.
    - type: kafka
      metadata:
        bootstrapServers: {{ join "," $kafka.brokers | quote }}
        consumerGroup: {{ quote $kafka.group }}
        offsetResetPolicy: {{ $kafka.start_from | default "earliest" }}
        lagThreshold: {{ int .Values.keda.lagThreshold | quote }}
        excludePersistentLag: "true" # more pods do not help a partition that one record holds
      {{- with .Values.keda.authentication }}
      authenticationRef: {name: {{ . }}}
      {{- end }}
{{- end }}
