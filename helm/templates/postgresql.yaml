{{- if not .Values.database.secret }}
{{- $own := .Values.database.bundled }}
{{- $it := list . "postgresql" }}
{{- $secret := include "maskwire.passwordSecret" . }}
{{- if not $own.passwordSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "maskwire.metadata" $it | nindent 2 }}
  annotations:
    {{- /* The volume outlives an uninstall, and knows only this password. */}}
    helm.sh/resource-policy: keep
data:
  {{- $kept := lookup "v1" "Secret" .Release.Namespace $secret | dig "data" "password" "" }}
  password: {{ $kept | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "maskwire.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "maskwire.selector" $it | nindent 4 }}
  ports:
    - {name: postgresql, port: 5432, targetPort: postgresql}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "maskwire.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ include "maskwire.name" . }}-postgresql
  replicas: 1
  selector:
    matchLabels:
      {{- include "maskwire.selector" $it | nindent 6 }}
  template:
    metadata:
      {{- /* No version among the labels: an upgrade of Maskwire must not restart its database. */}}
      labels:
        {{- include "maskwire.selector" $it | nindent 8 }}
    spec:
      {{- include "maskwire.confinedPod" (list . (and .Values.pod.user 999)) | nindent 6 }}
      containers:
        - name: postgresql
          image: {{ quote $own.image }}
          args: [postgres, -c, max_connections=300]
          env:
            - {name: PGDATA, value: /var/lib/postgresql/data/cluster}
            - {name: POSTGRES_USER, value: maskwire}
            - {name: POSTGRES_DB, value: maskwire}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: password}
          ports:
            - {name: postgresql, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, maskwire]
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ $own.resources | default dict | toJson }}
          {{- include "maskwire.confinedContainer" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: run, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $own.storage }}}
{{- end }}
