{{- $service := .Values.api.service }}
apiVersion: v1
kind: Service
metadata:
  {{- include "maskwire.metadata" (list . "api") | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "maskwire.selector" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: {{ int $service.port }}, targetPort: http}
{{- with .Values.ingress }}
{{- if .enabled }}
{{- $paths := dict "api" "/" }}
{{- /* A model is far larger than any other request, so its upload has limits of its own. */}}
{{- if include "maskwire.modelStorage" (list $ "api") | fromYaml }}{{ $_ := set $paths "models" "/v1/models" }}{{ end }}
{{- range $component, $path := $paths }}
{{- $ingress := $.Values.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "maskwire.metadata" (list $ $component) | nindent 2 }}
  {{- with merge dict (ternary ($ingress.uploadAnnotations | default dict) dict (eq $component "models")) ($ingress.annotations | default dict) }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if $ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $ingress.host }}], secretName: {{ quote $ingress.tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: {{ $path }}
            pathType: Prefix
            backend:
              service: {name: {{ include "maskwire.name" $ }}-api, port: {name: http}}
{{- end }}
{{- end }}
{{- end }}
