# Has the Prometheus Operator scrape the sidecars of either example.
# Copy and edit it freely. In this repository, deploy/render writes it from the chart.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: billing
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: billing
  podMetricsEndpoints:
    - {port: pillion-admin, path: /metrics, interval: 30s}
