# --- The sidecar

# Required: the image that you built from the Dockerfile, with its tag or digest.
image: ""

# Pillion's settings, as in its config file. kafka.brokers, kafka.group and kafka.topics are required.
config: {}

# Names of Secrets to mount in the sidecar alone, each at /etc/pillion/NAME/.
secrets: []

# More mounts for the sidecar, of volumes in podSpec.volumes: a projected token, or a socket's directory.
volumeMounts: []

# More environment variables for the sidecar, as in a container spec.
env: []

# A native sidecar starts before the app and stops after it. It needs Kubernetes 1.29 or later.
# With false, it is an ordinary container.
native: true

# How long the app may take to finish its open batches once the pod is told to stop.
# The pod's grace period is 10 seconds more, for the last commit.
drainSeconds: 20

# Sized for the default delivery.buffer of 32 MiB. There is no CPU limit: throttling delays heartbeats.
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 256Mi}

# --- The workload

# A StatefulSet's pods keep their partitions across restarts. A Deployment's hand them over.
kind: StatefulSet

# With false, your own chart makes the workload and includes the named templates.
createWorkload: true

# The name of the workload and of everything else. The default is the release's name.
name: ""

# The labels that select its pods. The default is app.kubernetes.io/name: NAME.
selectorLabels: {}

replicas: 2

# Your container: any field of a container spec. `image` is required.
app:
  name: app
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}

podLabels: {}
podAnnotations: {}

# More fields of the pod spec, such as volumes, affinity, imagePullSecrets or serviceAccountName.
podSpec: {}

# --- Around it

# Lets a StatefulSet's pods read that StatefulSet, to tell a scale-down from a restart.
rbac:
  enabled: true

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  # Whatever your Prometheus's podMonitorSelector asks for.
  labels: {}
  interval: 30s

# Scales on the group's backlog, in place of `replicas`. Needs KEDA.
keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 12
  # The URL of a Prometheus that scrapes the PodMonitor. Without it KEDA reads the lag from the
  # brokers, and overlooks a partition for as long as one stuck key holds its commit.
  prometheus: ""
  # The backlog that one pod is meant to carry.
  lagThreshold: 1000
  # The name of a TriggerAuthentication, for a Prometheus or brokers that need one.
  authentication: ""
