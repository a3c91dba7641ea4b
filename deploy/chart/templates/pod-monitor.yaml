{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "pillion.name" . }}
  {{- with .Values.podMonitor.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "pillion.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: pillion-admin, path: /metrics, interval: {{ .Values.podMonitor.interval }}}
{{- end }}
