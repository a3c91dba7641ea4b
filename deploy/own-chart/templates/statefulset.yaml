apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: billing
spec:
  replicas: 2
  serviceName: billing
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      serviceAccountName: {{ include "pillion.serviceAccountName" .Subcharts.pillion }}
      terminationGracePeriodSeconds: {{ include "pillion.gracePeriod" .Subcharts.pillion }}
      containers:
        - {name: app, image: "registry.example.com/billing:1.0.0"}
      initContainers:
        {{- include "pillion.sidecar" .Subcharts.pillion | nindent 8 }}
      volumes:
        {{- include "pillion.volumes" .Subcharts.pillion | nindent 8 }}
