{{- range $component := list "api" "gateway" "worker" }}
{{- $own := get $.Values $component }}
{{- $it := list $ $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "maskwire.metadata" $it | nindent 2 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "maskwire.selector" $it | nindent 6 }}
  template:
    {{- include "maskwire.pod" $it | nindent 4 }}
{{- if $own.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "maskwire.metadata" $it | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "maskwire.name" $ }}-{{ $component }}}
  minReplicas: {{ int $own.autoscaling.minReplicas }}
  maxReplicas: {{ int $own.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $own.autoscaling.cpuPercent }}}
{{- end }}
{{- if $own.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "maskwire.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $own.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "maskwire.selector" $it | nindent 6 }}
{{- end }}
{{- end }}
