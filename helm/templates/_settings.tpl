{{/* What each process is given, as YAML maps. All take (list $ COMPONENT). */}}

{{- define "maskwire.settings" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := $root.Values -}}
MASKWIRE_DATABASE_WAIT_SECONDS: 300
{{- if not $values.database.secret }}
MASKWIRE_DATABASE_URL: postgresql://maskwire@{{ include "maskwire.name" $root }}-postgresql:5432/maskwire
{{- else if $values.database.authoritySecret }}
PGSSLROOTCERT: /etc/maskwire/database/ca.crt
{{- end }}
{{- if ne $component "migrate" }}
MASKWIRE_HOST: 0.0.0.0
MASKWIRE_MONITOR_PORT: 9470
{{- end }}
{{- if has $component (list "api" "gateway") }}
MASKWIRE_DEVICE_MQTT_URL: {{ include "maskwire.deviceUrl" $root | quote }}
{{- end }}
{{- if eq $component "api" }}
MASKWIRE_PORT: 8470
MASKWIRE_DRAIN_SECONDS: 5
{{- if $values.ingress.enabled }}
MASKWIRE_TRUSTED_PROXIES: {{ join "," $values.ingress.trustedProxies | quote }}
{{- end }}
{{- if ($values.oidc).issuer }}
MASKWIRE_OIDC_ISSUER: {{ quote $values.oidc.issuer }}
MASKWIRE_OIDC_CLIENT_ID: {{ quote $values.oidc.clientId }}
MASKWIRE_OIDC_REDIRECT_URL: {{ $values.oidc.redirectUrl | default (printf "https://%s/ui/login/callback" $values.ingress.host) | quote }}
MASKWIRE_OIDC_SCOPES: {{ quote $values.oidc.scopes }}
MASKWIRE_OIDC_GROUPS_CLAIM: {{ quote $values.oidc.groupsClaim }}
MASKWIRE_OIDC_GROUPS: {{ toJson $values.oidc.groups | quote }}
{{- end }}
{{- end }}
{{- with include "maskwire.modelStorage" . | fromYaml }}
MASKWIRE_MODEL_STORAGE: {{ .url | default "/var/lib/maskwire/models" | quote }}
{{- end }}
{{- if and (has $component (list "worker" "trainer")) ($values.model).claim }}
MASKWIRE_WORKER_MODEL: {{ printf "/models/%s" (required "model.claim needs model.file" $values.model.file) | quote }}
{{- else if and (eq $component "worker") ($values.model).file }}
{{- fail "model.file needs model.claim" }}
{{- end }}
{{- if eq $component "trainer" }}
MASKWIRE_TRAINER_BASES: {{ join "," $values.trainer.bases | quote }}
MASKWIRE_TRAINER_DIR: /var/lib/maskwire/trainer/jobs
{{- /* Base models and a copy of a registered model are larger than /tmp. */}}
XDG_CACHE_HOME: /var/lib/maskwire/trainer/cache
TMPDIR: /var/lib/maskwire/trainer
{{- end }}
{{- if eq $component "gateway" }}
MASKWIRE_MQTT_URL: {{ include "maskwire.brokerUrl" $root | quote }}
MASKWIRE_ONLINE_KEY_FILE: /etc/maskwire/keys/online.key
MASKWIRE_KEY_LIST_FILE: /etc/maskwire/keys/keys.json
{{- if $values.keys.deviceCertificates }}
MASKWIRE_AUTHORITY_FILE: /etc/maskwire/keys/authority.pem
{{- end }}
{{- if $values.broker.privateAuthority }}
MASKWIRE_MQTT_CA_FILE: /etc/maskwire/broker/authority.crt
{{- end }}
{{- if eq $values.broker.login "certificate" }}
MASKWIRE_MQTT_CERT_FILE: /etc/maskwire/broker/gateway.crt
MASKWIRE_MQTT_KEY_FILE: /etc/maskwire/broker/gateway.key
{{- end }}
{{- end }}
{{- end -}}

{{/* The values of modelStorage, if it is set up and the component uses it. */}}
{{- define "maskwire.modelStorage" -}}
{{- with (first .).Values.modelStorage }}
{{- if and (or .url .claim) (has (last $) (list "api" "worker" "trainer")) }}{{ toYaml . }}{{ end }}
{{- end }}
{{- end -}}

{{- define "maskwire.secretSettings" -}}
{{- $values := (first .).Values -}}
{{- if $values.database.secret }}
MASKWIRE_DATABASE_URL: {name: {{ quote $values.database.secret }}, key: {{ quote $values.database.secretKey }}}
{{- else }}
PGPASSWORD: {name: {{ include "maskwire.passwordSecret" (first .) | quote }}, key: password}
{{- end }}
{{- if and (eq (last .) "api") ($values.oidc).issuer ($values.oidc).secret }}
MASKWIRE_OIDC_CLIENT_SECRET: {name: {{ quote $values.oidc.secret }}, key: clientSecret}
{{- end }}
{{- if and (eq (last .) "gateway") (eq $values.broker.login "password") }}
MASKWIRE_MQTT_USERNAME: {name: {{ quote $values.broker.secret }}, key: username}
MASKWIRE_MQTT_PASSWORD: {name: {{ quote $values.broker.secret }}, key: password}
{{- end }}
{{- end -}}

{{/* Each is mounted at /etc/maskwire/KEY. */}}
{{- define "maskwire.secretFiles" -}}
{{- $values := (first .).Values -}}
{{- if and $values.database.secret $values.database.authoritySecret }}
database: {name: {{ quote $values.database.authoritySecret }}, files: [ca.crt]}
{{- end }}
{{- if eq (last .) "gateway" }}
keys:
  name: {{ quote $values.keys.secret }}
  files: [online.key, keys.json{{ if $values.keys.deviceCertificates }}, authority.pem{{ end }}]
{{- $files := ternary (list "authority.crt") list $values.broker.privateAuthority }}
{{- if eq $values.broker.login "certificate" }}{{ $files = concat $files (list "gateway.crt" "gateway.key") }}{{ end }}
{{- with $files }}
broker: {name: {{ quote $values.broker.secret }}, files: {{ toJson . }}}
{{- end }}
{{- end }}
{{- end -}}
