apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.dashboardLabels }}
data:
  pillion.json: |
    {{- .Files.Get "dashboard.json" | nindent 4 }}
