# An app with Pillion beside it. A restarted pod gets its partitions back, with no rebalance.
# Copy and edit it freely. In this repository, deploy/render writes it from the chart.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: billing
spec:
  replicas: 2
  serviceName: billing
  podManagementPolicy: Parallel # one pod that is down must not keep the others from returning
  selector:
    matchLabels:
      app.kubernetes.io/name: billing
  template:
    metadata:
      labels:
        app.kubernetes.io/name: billing
      annotations:
        kubectl.kubernetes.io/default-container: app
    spec:
      serviceAccountName: billing
      terminationGracePeriodSeconds: 30 # 20 for the app to finish, 10 for the last commit
      containers:
        # Your app. It receives and answers records at 127.0.0.1:8480.
        - name: app
          image: registry.example.com/billing:1.0.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
      initContainers:
        - name: pillion
          image: "registry.example.com/pillion:0.1.0"
          restartPolicy: Always # a native sidecar: it starts before the app and stops after it
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: PILLION__KAFKA__BROKERS, value: "kafka:9092"}
            - {name: PILLION__KAFKA__GROUP, value: "billing"}
            - {name: PILLION__KAFKA__TOPICS, value: "orders"}
            - {name: PILLION__MEMBER__DRAIN_TIMEOUT, value: "0s"}
          # SIGTERM comes only after the app has exited, so this hook stops the lending.
          lifecycle: {preStop: {exec: {command: [pillion, pause]}}}
          ports: [{name: pillion-admin, containerPort: 9480}]
          # Not /readyz: the app must be able to start while Kafka is down.
          startupProbe: {httpGet: {path: /livez, port: pillion-admin}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /livez, port: pillion-admin}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: pillion-admin}, periodSeconds: 2, timeoutSeconds: 2}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: billing
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # a pod that cannot join must not block a node drain
  selector:
    matchLabels:
      app.kubernetes.io/name: billing
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: billing
---
# A stopping sidecar reads its own StatefulSet, to tell a scale-down from a restart.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: billing-pillion
rules:
  - {apiGroups: [apps], resources: [statefulsets], resourceNames: [billing], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: billing-pillion
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: billing-pillion}
subjects: [{kind: ServiceAccount, name: billing}]
