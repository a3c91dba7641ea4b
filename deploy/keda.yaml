# Scales statefulset.yaml on the group's lag. Remove its `replicas` first.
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
    # With no topic named, KEDA counts every topic on which the group has commits.
    - type: kafka
      metadata:
        bootstrapServers: "kafka:9092"
        consumerGroup: "billing"
        offsetResetPolicy: earliest
        lagThreshold: "1000"
        excludePersistentLag: "true" # more pods do not help a partition that one record holds
