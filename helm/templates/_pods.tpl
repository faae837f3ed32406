{{/* What every pod has. Takes (list $ USER). */}}
{{- define "maskwire.confinedPod" -}}
automountServiceAccountToken: false
{{- /* A Service named "maskwire" would otherwise set MASKWIRE_PORT=tcp://... in each container. */}}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with last . }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  fsGroup: {{ int . }}
  fsGroupChangePolicy: OnRootMismatch
  {{- end }}
{{- end -}}

{{- define "maskwire.confinedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* The pod template of api, gateway, worker, trainer or migrate. Takes (list $ COMPONENT). */}}
{{- define "maskwire.pod" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := $root.Values -}}
{{- $isJob := eq $component "migrate" -}}
{{- $own := get $values (ternary "migration" $component $isJob) -}}
{{- $pod := deepCopy $values.pod -}}
{{- range $key, $value := $own.pod }}{{ $_ := set $pod $key $value }}{{ end -}}
{{- $secrets := include "maskwire.secretFiles" . | fromYaml -}}
{{- $modelClaim := and (has $component (list "worker" "trainer")) ($values.model).claim -}}
{{- $storage := include "maskwire.modelStorage" . | fromYaml -}}
{{- $envFrom := $own.envFrom | default list -}}
{{- with $storage.secret }}{{ $envFrom = append $envFrom (dict "secretRef" (dict "name" .)) }}{{ end -}}
metadata:
  labels:
    {{- merge (include "maskwire.labels" . | fromYaml) ($pod.labels | default dict) | toYaml | nindent 4 }}
  {{- with $pod.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- include "maskwire.confinedPod" (list $root $pod.user) | nindent 2 }}
  {{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" "serviceAccountName" }}
  {{- with get $pod $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- $settings := include "maskwire.settings" . | fromYaml }}
  {{- range $layer := list $values.settings $own.settings }}
  {{- range $key, $value := $layer }}{{ $_ := set $settings $key $value }}{{ end }}
  {{- end }}
  {{- if $isJob }}
  restartPolicy: Never
  {{- else }}
  {{- /* The drain, 30 s for requests in flight, and a margin. */}}
  terminationGracePeriodSeconds: {{ add (int $settings.MASKWIRE_DRAIN_SECONDS) 40 }}
  topologySpreadConstraints:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "maskwire.selector" (list $root $component) | nindent 10 }}
    {{- end }}
  {{- end }}
  containers:
    - name: {{ $component }}
      image: {{ $own.image | default (printf "%s:%s" $values.image.repository ($values.image.tag | default $root.Chart.AppVersion)) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [maskwire, server, {{ $component }}]
      env:
        {{- range $name, $value := $settings }}
        - name: {{ $name }}
          {{- /* toJson keeps 1000000 from becoming 1e+06, and $$ keeps Kubernetes from expanding $(NAME). */}}
          value: {{ ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" | toJson }}
        {{- end }}
        {{- range $name, $reference := include "maskwire.secretSettings" . | fromYaml }}
        {{- if hasKey $settings $name }}{{ fail (printf "%s comes from a Secret: remove it from settings" $name) }}{{ end }}
        - name: {{ $name }}
          valueFrom:
            secretKeyRef: {{ toJson $reference }}
        {{- end }}
      {{- with $envFrom }}
      envFrom: {{ toJson . }}
      {{- end }}
      {{- if not $isJob }}
      ports:
        {{- if eq $component "api" }}
        - {name: http, containerPort: {{ int $settings.MASKWIRE_PORT }}}
        {{- end }}
        - {name: monitor, containerPort: {{ int $settings.MASKWIRE_MONITOR_PORT }}}
      startupProbe:
        httpGet: {path: /livez, port: monitor}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 90
      livenessProbe:
        httpGet: {path: /livez, port: monitor}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: monitor}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 3
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      resources: {{ $own.resources | default dict | toJson }}
      {{- include "maskwire.confinedContainer" . | nindent 6 }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if eq $component "trainer" }}
        - {name: trainer, mountPath: /var/lib/maskwire/trainer}
        {{- end }}
        {{- if $storage.claim }}
        - {name: model-storage, mountPath: /var/lib/maskwire/models, readOnly: {{ ne $component "api" }}}
        {{- end }}
        {{- if $modelClaim }}
        - {name: model, mountPath: /models, readOnly: true}
        {{- end }}
        {{- range $volume, $_ := $secrets }}
        - {name: {{ $volume }}, mountPath: /etc/maskwire/{{ $volume }}, readOnly: true}
        {{- end }}
  volumes:
    - name: tmp
      emptyDir: {sizeLimit: {{ if $storage.url }}{{ $storage.scratch }}{{ else }}1Gi{{ end }}}
    {{- with $storage.claim }}
    - name: model-storage
      persistentVolumeClaim: {claimName: {{ quote . }}}
    {{- end }}
    {{- if eq $component "trainer" }}
    - name: trainer
      {{- if $own.claim }}
      persistentVolumeClaim: {claimName: {{ quote $own.claim }}}
      {{- else }}
      emptyDir: {}
      {{- end }}
    {{- end }}
    {{- if $modelClaim }}
    - name: model
      persistentVolumeClaim: {claimName: {{ quote $modelClaim }}, readOnly: true}
    {{- end }}
    {{- range $volume, $secret := $secrets }}
    - name: {{ $volume }}
      secret:
        secretName: {{ quote $secret.name }}
        defaultMode: 288 # 0440
        {{- /* Naming the files keeps out a root key that was put in the Secret, and stops a pod that lacks one. */}}
        items:
          {{- range $secret.files }}
          - {key: {{ . }}, path: {{ . }}}
          {{- end }}
    {{- end }}
{{- end -}}
