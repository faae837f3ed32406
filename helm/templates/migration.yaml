{{- /*
A hook, so that a failed migration stops the release before any pod changes. A bundled database does not exist before
the first install, and a hook after it would never run under --wait. So that once it is an ordinary Job, which the
services wait for.
*/ -}}
{{- $isHook := or .Values.database.secret .Release.IsUpgrade }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "maskwire.name" . }}-{{ if $isHook }}migrate{{ else }}setup{{ end }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "maskwire.labels" (list . "migrate") | nindent 4 }}
  {{- if $isHook }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  {{- end }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ int .Values.migration.deadlineSeconds }}
  template:
    {{- include "maskwire.pod" (list . "migrate") | nindent 4 }}
