{{- if include "pillion.grantsAccess" . }}
{{- $name := include "pillion.name" . }}
# A stopping sidecar reads its own StatefulSet, to tell a scale-down from a restart.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-pillion
rules:
  - {apiGroups: [apps], resources: [statefulsets], resourceNames: [{{ $name }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-pillion
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-pillion}
subjects: [{kind: ServiceAccount, name: {{ include "pillion.serviceAccountName" . }}}]
{{- if not .Values.podSpec.serviceAccountName }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
{{- end }}
{{- end }}
