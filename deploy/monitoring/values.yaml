# Install this chart once per Prometheus: the rules and the dashboard cover every sidecar it scrapes.
# Without the Prometheus Operator, use alerts.yaml and dashboard.json as they are.

# Whatever your Prometheus's ruleSelector asks for.
ruleLabels: {}

# Whatever Grafana's dashboard sidecar looks for.
dashboardLabels:
  grafana_dashboard: "1"
