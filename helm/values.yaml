# The defaults are a trial, with a bundled PostgreSQL and Mosquitto. For production, set database.secret and broker.url.
# docs/guides/kubernetes.md shows how to make the Secrets that are named here.

image:
  # Build it from the Dockerfile, and push it where the cluster can pull it.
  repository: maskwire
  # Default: the chart's appVersion. "TAG@sha256:..." pins a digest.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

keys:
  # Holds online.key, keys.json and authority.pem. Only gateways mount it.
  secret: maskwire-keys
  # False for an outside broker that does not know devices by their certificates; authority.pem is then not needed.
  deviceCertificates: true

database:
  # A Secret with the postgresql:// URL of an outside database. Empty: the bundled one.
  secret: ""
  secretKey: url
  # A Secret with the ca.crt that sslmode=verify-full in that URL trusts.
  authoritySecret: ""
  # The outside database's port, for the network policy.
  port: 5432
  bundled:
    image: postgres:17-bookworm
    # A Secret with a `password`. Empty: the chart makes one and keeps it. Tools that only run `helm template`, such as
    # Argo CD, cannot see the old password, and need this.
    passwordSecret: ""
    storage: 8Gi
    storageClass: ""
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}

broker:
  # An outside broker, as gateways reach it: mqtts://HOST:PORT. Empty: the bundled one.
  url: ""
  # The broker as devices reach it. Default: `url`, or the bundled broker's name inside the cluster.
  deviceUrl: ""
  # For the bundled broker: the files that `maskwire server broker` writes. For an outside one: see the next two.
  secret: maskwire-broker
  # How gateways log in: `certificate` (gateway.crt and gateway.key), `password` (username and password), or `none`.
  login: certificate
  # Whether gateways and devices trust the Secret's authority.crt, in place of the public authorities.
  privateAuthority: true
  bundled:
    image: eclipse-mosquitto:2.0.22
    # For the devices' port only. The gateways' port stays inside the cluster.
    service: {type: ClusterIP, port: 8883, annotations: {}}
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 1Gi}

# MASKWIRE_* variables for all of Maskwire's pods. A service's own `settings` go over these, and its `envFrom` takes
# those that are secret.
settings: {}

api:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, cpuPercent: 70}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1536Mi}
  service: {type: ClusterIP, port: 8470, annotations: {}}
  settings: {}
  envFrom: []

# Sign-in to the admin UI by OpenID Connect. See docs/guides/teams.md.
oidc:
  # The provider. Empty: people sign in with tokens only.
  issuer: ""
  clientId: ""
  # A Secret with the `clientSecret`. Empty for a public client.
  secret: ""
  # Default: https://INGRESS_HOST/ui/login/callback
  redirectUrl: ""
  scopes: openid email profile
  groupsClaim: groups
  # The roles of each group, as ROLE or TEAM:ROLE, or a list of them.
  groups: {}

gateway:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, cpuPercent: 70}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1536Mi}
  settings: {}
  envFrom: []

worker:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 4, cpuPercent: 70}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    # Above MASKWIRE_WORKER_JOBS x MASKWIRE_JOB_MEGABYTES (2 x 4,096), so that a job fails at its cap, with a reason,
    # before the kernel kills the pod.
    limits: {memory: 9Gi}
  settings: {}
  envFrom: []

# Where `maskwire model add` puts its files: set `url` or `claim`. To score them, the image needs the llama extra. Add
# twice the largest file's size and a gigabyte to the workers' memory.
modelStorage:
  # s3://BUCKET/PREFIX
  url: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and any of AWS_REGION and AWS_ENDPOINT_URL. Empty if the
  # pods' service account has access.
  secret: ""
  # The size of /tmp, through which a file passes on its way to and from the bucket. It must hold two models.
  scratch: 20Gi
  # The network policy's rules for reaching the bucket. Workers compile what authors send, so narrow them with `to`.
  egress:
    - ports: [{port: 443}]
  # A ReadWriteMany PersistentVolumeClaim, in place of a bucket.
  claim: ""

# A model file for the workers that is not in that storage.
model:
  # A PersistentVolumeClaim that every worker can mount read-only, and the GGUF file's path in it.
  claim: ""
  file: ""

# Trains adapters. See docs/guides/train.md.
trainer:
  enabled: false
  # Each trains one adapter at a time.
  replicas: 1
  # An image with the train extra, as REPOSITORY:TAG. Default: `image`.
  image: ""
  # The base models that authors may name: hub names, or folders in the pod. The first is the default.
  bases: [ibm-granite/granite-4.0-350m]
  # A PersistentVolumeClaim for checkpoints and base models. Empty: they last as long as the pod.
  claim: ""
  # For a GPU, add limits such as `nvidia.com/gpu: 1`.
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {memory: 8Gi}
  settings: {}
  envFrom: []

migration:
  # Includes the wait for the database.
  deadlineSeconds: 900
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

# For Maskwire's pods. api, gateway, worker and trainer each take a `pod` of their own too, whose keys replace these.
pod:
  annotations: {}
  labels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # An existing one. No pod calls the Kubernetes API, and none mounts a token.
  serviceAccountName: ""
  # The user and group. Remove it (null) where the platform assigns them, as OpenShift does.
  user: 10001

ingress:
  enabled: false
  className: ""
  host: ""
  # Empty only if TLS ends before the controller.
  tlsSecret: ""
  # A publish is up to 54 MiB, and registering through /confluent may wait 60 s. Other controllers need the like.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 56m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "120"
  # With a modelStorage, these go over them for /v1/models, where files of up to 64 GiB arrive.
  uploadAnnotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
  # Whose X-Forwarded-For and X-Forwarded-Proto the API believes. Narrow it to the controller's network.
  trustedProxies: [10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]

networkPolicy:
  enabled: true
  # Peers that may call the API. Empty: any.
  apiFrom: []
  # Peers that may read probes and metrics. The kubelet always may. Empty: none.
  monitorFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
    - podSelector: {}
  # More rules for the API, the gateway and the trainer, which call the cloud model, webhooks and the model hub.
  egress:
    - ports: [{port: 443}]

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
