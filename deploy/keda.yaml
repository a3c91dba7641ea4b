# Scales statefulset.yaml on its backlog, as pod-monitor.yaml has it scraped. Set the namespace in the query, and remove the `replicas`.
# Copy and edit it freely. In this repository, deploy/render writes it from the chart.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef: {kind: StatefulSet, name: billing}
  minReplicaCount: 1
  maxReplicaCount: 12
  triggers:
    # More pods do not help a key that fails or waits, so its records are left out.
    - type: prometheus
      metadata:
        serverAddress: "http://prometheus-operated.monitoring:9090"
        query: sum(pillion_partition_backlog{job="default/billing"} - pillion_partition_held_up{job="default/billing"})
        threshold: "1000"
        ignoreNullValues: "false"
