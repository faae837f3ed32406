{{/* What all names start with: a DNS label that leaves room for the longest suffix, whatever the release is called. */}}
{{- define "maskwire.name" -}}
{{- $name := .Release.Name -}}
{{- if not (regexMatch "^[a-z]" $name) -}}
{{- $name = printf "maskwire-%s" $name -}}
{{- else if not (contains "maskwire" $name) -}}
{{- $name = printf "%s-maskwire" $name -}}
{{- end -}}
{{- if or (gt (len $name) 40) (contains "." $name) -}}
{{- $name = printf "%s-%s" ($name | replace "." "-" | trunc 33) (sha256sum .Release.Name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* The next three take (list $ COMPONENT). */}}
{{- define "maskwire.selector" -}}
app.kubernetes.io/name: maskwire
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "maskwire.labels" -}}
{{- $root := first . -}}
{{ include "maskwire.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "maskwire.metadata" -}}
name: {{ include "maskwire.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "maskwire.labels" . | nindent 2 }}
{{- end -}}

{{- define "maskwire.passwordSecret" -}}
{{ .Values.database.bundled.passwordSecret | default (printf "%s-postgresql" (include "maskwire.name" .)) }}
{{- end -}}

{{- define "maskwire.brokerUrl" -}}
{{ .Values.broker.url | default (printf "mqtts://%s-broker:8884" (include "maskwire.name" .)) }}
{{- end -}}

{{- define "maskwire.deviceUrl" -}}
{{- $broker := .Values.broker -}}
{{- $bundled := printf "mqtts://%s-devices:%d" (include "maskwire.name" .) (int $broker.bundled.service.port) -}}
{{ coalesce $broker.deviceUrl $broker.url $bundled }}
{{- end -}}

{{- define "maskwire.brokerPort" -}}
{{- $url := include "maskwire.brokerUrl" . -}}
{{ regexFind ":[0-9]+$" $url | trimPrefix ":" | default (ternary "8883" "1883" (hasPrefix "mqtts:" $url)) }}
{{- end -}}
