{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "pillion.name" . }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow # a pod that cannot join must not block a node drain
  selector:
    matchLabels:
      {{- include "pillion.selectorLabels" . | nindent 6 }}
{{- end }}
