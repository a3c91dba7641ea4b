{{/*
For a workload in your own chart, with this one as a dependency. Give each the context .Subcharts.pillion.

  pillion.sidecar             a list item for initContainers, or for containers when `native` is false
  pillion.volumes             list items for volumes
  pillion.gracePeriod         the value of terminationGracePeriodSeconds
  pillion.serviceAccountName  the value of serviceAccountName
*/}}

{{- define "pillion.sidecar" -}}
- name: pillion
  image: {{ required "set `image` to the Pillion image that you built from the Dockerfile" .Values.image | quote }}
  {{- if .Values.native }}
  restartPolicy: Always # a native sidecar: it starts before the app and stops after it
  {{- end }}
  env:
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    {{- include "pillion.settings" . | trim | nindent 4 }}
    {{- with .Values.env }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- if .Values.native }}
  # SIGTERM comes only after the app has exited, so this hook stops the lending.
  lifecycle: {preStop: {exec: {command: [pillion, pause]}}}
  {{- end }}
  ports: [{name: pillion-admin, containerPort: {{ dig "admin" "listen" ":9480" .Values.config | splitList ":" | last }}}]
  # Not /readyz: the app must be able to start while Kafka is down.
  startupProbe: {httpGet: {path: /livez, port: pillion-admin}, periodSeconds: 1, failureThreshold: 60}
  livenessProbe: {httpGet: {path: /livez, port: pillion-admin}, timeoutSeconds: 5}
  readinessProbe: {httpGet: {path: /readyz, port: pillion-admin}, periodSeconds: 2, timeoutSeconds: 2}
  resources:
    {{- toYaml .Values.resources | nindent 4 }}
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    readOnlyRootFilesystem: true
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  {{- if or .Values.secrets .Values.volumeMounts }}
  # Whole directories: a subPath mount would not follow a rotation.
  volumeMounts:
    {{- range $index, $secret := .Values.secrets }}
    - {name: pillion-secret-{{ $index }}, mountPath: {{ printf "/etc/pillion/%s" $secret | quote }}, readOnly: true}
    {{- end }}
    {{- with .Values.volumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "pillion.volumes" -}}
{{- range $index, $secret := .Values.secrets }}
- {name: pillion-secret-{{ $index }}, secret: {secretName: {{ quote $secret }}}}
{{- end }}
{{- end }}

{{/* After the drain the sidecar needs up to 8 seconds to commit and close. */}}
{{- define "pillion.gracePeriod" -}}
{{ add .Values.drainSeconds 10 }}
{{- end }}
