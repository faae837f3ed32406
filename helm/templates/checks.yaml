{{- /* Mistakes that span several values, and would otherwise show only as pods that never start. */ -}}
{{- $broker := .Values.broker }}
{{- $usesFiles := or $broker.privateAuthority (eq $broker.login "certificate") }}
{{- if and (not $broker.url) (not (and $broker.privateAuthority (eq $broker.login "certificate") .Values.keys.deviceCertificates)) }}
{{- fail "the bundled broker uses mutual TLS: leave broker.login, broker.privateAuthority and keys.deviceCertificates as they are, or set broker.url" }}
{{- end }}
{{- if and (hasPrefix "mqtt:" $broker.url) $usesFiles }}
{{- fail "broker.url does not use TLS: write mqtts://, or set broker.privateAuthority to false and broker.login to password or none" }}
{{- end }}
{{- range $component, $url := dict "gateway" $broker.url "api" (include "maskwire.deviceUrl" .) }}
{{- $tls := get (get $.Values $component).settings "MASKWIRE_MQTT_TLS" | default (get $.Values.settings "MASKWIRE_MQTT_TLS") }}
{{- if and (hasPrefix "mqtt:" $url) (ne $tls "optional") }}
{{- fail (printf "%s does not use TLS: write mqtts://, or set settings.MASKWIRE_MQTT_TLS to optional if the network itself encrypts" $url) }}
{{- end }}
{{- end }}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) }}
{{- fail "ingress.enabled needs ingress.host" }}
{{- end }}
{{- if and (.Values.modelStorage).url (.Values.modelStorage).claim }}
{{- fail "set modelStorage.url or modelStorage.claim, but not both" }}
{{- end }}
{{- with .Values.oidc }}
{{- if and .issuer (not (and .clientId .groups)) }}
{{- fail "oidc.issuer needs oidc.clientId and oidc.groups" }}
{{- else if and .issuer (not (or .redirectUrl $.Values.ingress.host)) }}
{{- fail "oidc.issuer needs oidc.redirectUrl or ingress.host" }}
{{- end }}
{{- end }}
{{- range list "api" "gateway" "worker" }}
{{- $own := get $.Values . }}
{{- if $own.autoscaling.enabled }}
{{- if gt (int $own.autoscaling.minReplicas) (int $own.autoscaling.maxReplicas) }}
{{- fail (printf "%s.autoscaling.minReplicas is above maxReplicas" .) }}
{{- end }}
{{- if not (dig "resources" "requests" "cpu" "" $own) }}
{{- fail (printf "%s.autoscaling measures against %s.resources.requests.cpu, which is not set" . .) }}
{{- end }}
{{- end }}
{{- end }}
