# Kafka, and the ledger once Kafka listens. scenarios.py fills in the image.
apiVersion: v1
kind: Pod
metadata:
  name: harness
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  dnsPolicy: Default
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  initContainers:
    - name: kafka
      image: $image
      command: [./broker]
      restartPolicy: Always
      startupProbe: {tcpSocket: {port: 9092}, periodSeconds: 1, failureThreshold: 300}
      env: &env
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: JAVA_TOOL_OPTIONS, value: -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx384m}
      securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  containers:
    - name: ledger
      image: $image
      command: [python3, ledger.py]
      readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
      env: *env
      securityContext: *restricted
