{{- if (.Values.trainer).enabled }}
{{- $it := list . "trainer" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "maskwire.metadata" $it | nindent 2 }}
spec:
  replicas: {{ int .Values.trainer.replicas }}
  {{- /* A new pod may need the old one's GPU or volume. Its job waits in the queue meanwhile. */}}
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "maskwire.selector" $it | nindent 6 }}
  template:
    {{- include "maskwire.pod" $it | nindent 4 }}
{{- end }}
