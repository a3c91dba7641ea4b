{{- if .Values.createWorkload }}
{{- $_ := required "set `app.image` to your app's image" .Values.app.image }}
{{- $pod := .Values.podSpec }}
{{- if hasKey $pod "terminationGracePeriodSeconds" }}
  {{- fail "set `drainSeconds` in place of `podSpec.terminationGracePeriodSeconds`" }}
{{- end }}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  name: {{ include "pillion.name" . }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- if eq .Values.kind "StatefulSet" }}
  serviceName: {{ include "pillion.name" . }}
  podManagementPolicy: Parallel # one pod that is down must not keep the others from returning
  {{- end }}
  selector:
    matchLabels:
      {{- include "pillion.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "pillion.selectorLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) .Values.podAnnotations (dict "kubectl.kubernetes.io/default-container" .Values.app.name) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "pillion.serviceAccountName" . }}
      terminationGracePeriodSeconds: {{ include "pillion.gracePeriod" . }} # {{ .Values.drainSeconds }} for the app to finish, 10 for the last commit
      containers:
        # Your app. It receives and answers records at {{ dig "api" "listen" "127.0.0.1:8480" .Values.config }}.
        - name: {{ .Values.app.name }}
          {{- omit .Values.app "name" | toYaml | nindent 10 }}
        {{- with $pod.containers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not .Values.native }}
        {{- include "pillion.sidecar" . | nindent 8 }}
        {{- end }}
      {{- if or .Values.native $pod.initContainers }}
      initContainers:
        {{- /* The sidecar goes last, so that it takes no partitions while the others run. */}}
        {{- with $pod.initContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if .Values.native }}
        {{- include "pillion.sidecar" . | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- with concat (include "pillion.volumes" . | fromYamlArray) ($pod.volumes | default list) }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with omit $pod "containers" "initContainers" "serviceAccountName" "volumes" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
