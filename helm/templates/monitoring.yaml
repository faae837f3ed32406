{{- if .Values.serviceMonitor.enabled }}
{{- $components := list "api" "gateway" "worker" }}
{{- if (.Values.trainer).enabled }}{{ $components = append $components "trainer" }}{{ end }}
{{- range $component := $components }}
---
{{- /* Apart from the API's Service, which may be a load balancer: this port takes no token. */}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "maskwire.name" $ }}-{{ $component }}-monitor
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "maskwire.labels" (list $ "monitor") | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "maskwire.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: monitor, port: 9470, targetPort: monitor}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "maskwire.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "maskwire.labels" (list . "monitor") | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "maskwire.selector" (list . "monitor") | nindent 6 }}
  endpoints:
    - {port: monitor, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
