{{/* Also the Service's name, so it has no dots and starts with a letter. A release name is short enough already. */}}
{{- define "onset.name" -}}
{{- $release := .Release.Name | replace "." "-" }}
{{- if regexMatch "^[0-9]" $release }}onset-{{ $release }}
{{- else if contains "onset" $release }}{{ $release }}
{{- else }}{{ $release }}-onset
{{- end }}
{{- end }}

{{- define "onset.selector" -}}
app.kubernetes.io/name: onset
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "onset.labels" -}}
{{ include "onset.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "onset.metadata" -}}
name: {{ include "onset.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "onset.labels" . | nindent 2 }}
{{- end }}

{{/* toString would turn the tag 20270301 into 2.0270301e+07. */}}
{{- define "onset.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | toJson | trimAll "\"" }}
{{- end }}

{{- define "onset.monitoringLabels" -}}
{{ merge (include "onset.labels" . | fromYaml) (.Values.monitoring.labels | default dict) | toYaml }}
{{- end }}

{{- define "onset.subjects" -}}
subjects:
- kind: ServiceAccount
  name: {{ include "onset.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* No way to read a Secret, or to change the Pipelines, triggers and Connections that users apply: only their status. */}}
{{- define "onset.rules" -}}
rules:
- apiGroups: [onset.dev]
  resources: [pipelines, schedules, filetriggers, pipelinetriggers, webhooktriggers, connections, pools]
  verbs: [get, list, watch]
- apiGroups: [onset.dev]
  resources: [pipelines/status, schedules/status, filetriggers/status, pipelinetriggers/status, webhooktriggers/status, connections/status, pools/status, runs/status]
  verbs: [update]
# It patches its own Runs, for example to note their outcome for backups.
- apiGroups: [onset.dev]
  resources: [runs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [onset.dev]
  resources: [ledgers, reports, records]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
# To tell whether a CronJob that a trigger names exists, and which namespaces it admits.
- apiGroups: [batch]
  resources: [cronjobs]
  verbs: [get, list, watch]
# A leader that gets its Lease back fetches by name what has changed, pods and Deployments too.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch, create]
# For sensors and receivers. Kubernetes lets the operator grant them only what it may do itself.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
# A receiver's objects change their owners, for which some clusters, such as OpenShift, ask for the right to delete.
- apiGroups: [""]
  resources: [services, serviceaccounts]
  resourceNames: [onset-webhooks]
  verbs: [create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  resourceNames: [onset-webhooks]
  verbs: [create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  resourceNames: [onset-webhooks]
  verbs: [delete]
# It reads the names of an account's pull secrets, for a Job that needs those of Onset's image as well.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, create, patch]
# A sensor that runs as a user's ServiceAccount gets an empty Secret, into which Kubernetes puts its own token.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [create, patch]
{{- end }}
