{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $components := list "api" "gateway" "worker" "migrate" }}
{{- if (.Values.trainer).enabled }}{{ $components = append $components "trainer" }}{{ end }}
{{- range $component := $components }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "maskwire.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "maskwire.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- $monitored := and (ne $component "migrate") $policy.monitorFrom }}
  {{- if or (eq $component "api") $monitored }}
  ingress:
    {{- if eq $component "api" }}
    - ports: [{port: http}]
      {{- with $policy.apiFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- if $monitored }}
    - ports: [{port: monitor}]
      from: {{ toJson $policy.monitorFrom }}
    {{- end }}
  {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if $.Values.database.secret }}
    - ports: [{port: {{ int $.Values.database.port }}}]
    {{- else }}
    - ports: [{port: 5432}]
      to: [{podSelector: {matchLabels: {{ include "maskwire.selector" (list $ "postgresql") | fromYaml | toJson }}}}]
    {{- end }}
    {{- if eq $component "gateway" }}
    - ports: [{port: {{ include "maskwire.brokerPort" $ }}}]
      {{- if not $.Values.broker.url }}
      to: [{podSelector: {matchLabels: {{ include "maskwire.selector" (list $ "broker") | fromYaml | toJson }}}}]
      {{- end }}
    {{- end }}
    {{- $storage := include "maskwire.modelStorage" (list $ $component) | fromYaml }}
    {{- if $storage.url }}
    {{- range $storage.egress }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
    {{- if has $component (list "api" "gateway" "trainer") }}
    {{- range $policy.egress }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if not .Values.database.secret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "maskwire.metadata" (list . "postgresql") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "maskwire.selector" (list . "postgresql") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 5432}]
      from:
        {{- range $components }}
        - podSelector: {matchLabels: {{ include "maskwire.selector" (list $ .) | fromYaml | toJson }}}
        {{- end }}
{{- end }}
{{- if not .Values.broker.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "maskwire.metadata" (list . "broker") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "maskwire.selector" (list . "broker") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8883}]
    - ports: [{port: 8884}]
      from:
        - podSelector: {matchLabels: {{ include "maskwire.selector" (list . "gateway") | fromYaml | toJson }}}
{{- end }}
{{- end }}
