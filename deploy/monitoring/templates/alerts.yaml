apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.ruleLabels }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
