# The production processes on one machine, with PostgreSQL and Mosquitto. See docs/guides/deploy.md.
name: maskwire

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-maskwire: &maskwire
  <<: *confined
  image: maskwire
  pull_policy: never
  tmpfs: [/tmp]

x-database: &database
  MASKWIRE_DATABASE_URL: postgresql://maskwire@postgresql:5432/maskwire
  MASKWIRE_DATABASE_WAIT_SECONDS: "120"
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env, and keep it}

x-service: &service
  <<: *maskwire
  restart: unless-stopped
  stop_grace_period: 40s
  depends_on:
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9470); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  # Makes the keys and the broker's configuration once. No other container sees the root key.
  setup:
    <<: *maskwire
    build: .
    pull_policy: build
    working_dir: /var/lib/maskwire
    environment:
      BROKER_HOST: ${BROKER_HOST:-localhost}
      # Its commands reach http://api:8470 over the project's own network, which does not leave this machine.
      MASKWIRE_HTTP_TLS: optional
    entrypoint: [sh, -ec]
    command:
      - |
        [ -e root/keys.json ] || maskwire server keys create --dir root
        [ -e broker/mosquitto.conf ] || maskwire server broker --keys root --dir broker --host broker --host "$$BROKER_HOST"
        cp root/online.key root/keys.json root/authority.pem broker/authority.crt broker/gateway.crt broker/gateway.key gateway
    volumes:
      - root:/var/lib/maskwire/root
      - gateway:/var/lib/maskwire/gateway
      - broker:/var/lib/maskwire/broker

  migrate:
    <<: *maskwire
    command: [server, migrate]
    environment: *database
    networks: [database]
    depends_on:
      setup: {condition: service_completed_successfully}
      postgresql: {condition: service_started}

  api:
    <<: *service
    command: [server, api]
    environment:
      <<: *database
      MASKWIRE_DEVICE_MQTT_URL: &devices mqtts://${BROKER_HOST:-localhost}:8883
      MASKWIRE_MODEL_STORAGE: &models /var/lib/maskwire/models
    networks: [default, database]
    volumes: ["models:/var/lib/maskwire/models"]
    ports: ["${API_BIND:-127.0.0.1}:8470:8470"]

  gateway:
    <<: *service
    command: [server, gateway]
    environment:
      <<: *database
      MASKWIRE_DEVICE_MQTT_URL: *devices
      MASKWIRE_MQTT_URL: mqtts://broker:8884
      MASKWIRE_MQTT_CA_FILE: /var/lib/maskwire/gateway/authority.crt
      MASKWIRE_MQTT_CERT_FILE: /var/lib/maskwire/gateway/gateway.crt
      MASKWIRE_MQTT_KEY_FILE: /var/lib/maskwire/gateway/gateway.key
      MASKWIRE_ONLINE_KEY_FILE: /var/lib/maskwire/gateway/online.key
      MASKWIRE_KEY_LIST_FILE: /var/lib/maskwire/gateway/keys.json
      MASKWIRE_AUTHORITY_FILE: /var/lib/maskwire/gateway/authority.pem
    networks: [default, database]
    volumes: ["gateway:/var/lib/maskwire/gateway:ro"]

  worker:
    <<: *service
    command: [server, worker]
    environment:
      <<: *database
      MASKWIRE_MODEL_STORAGE: *models
    networks: [database]
    volumes: ["models:/var/lib/maskwire/models:ro"]

  # Off by default, because its image is large: docker compose --profile train up -d
  trainer:
    <<: *service
    profiles: [train]
    image: maskwire-trainer
    build: {context: ., args: {EXTRAS: "server,train"}}
    pull_policy: build
    command: [server, trainer]
    environment:
      <<: *database
      MASKWIRE_TRAINER_BASES: ${TRAINER_BASES:-}
      MASKWIRE_TRAINER_DIR: /var/lib/maskwire/trainer/jobs
      XDG_CACHE_HOME: /var/lib/maskwire/trainer/cache
      TMPDIR: /var/lib/maskwire/trainer
      MASKWIRE_MODEL_STORAGE: *models
    networks: [default, database]
    volumes: ["trainer:/var/lib/maskwire/trainer", "models:/var/lib/maskwire/models:ro"]

  broker:
    <<: *confined
    image: eclipse-mosquitto:2.0.22
    user: "10001:10001"
    restart: unless-stopped
    command: [mosquitto, -c, /var/lib/maskwire/broker/mosquitto.conf]
    ulimits: {nofile: 65536}
    ports: ["${BROKER_BIND:-127.0.0.1}:8883:8883"]
    volumes: ["broker:/var/lib/maskwire/broker:ro"]
    depends_on:
      setup: {condition: service_completed_successfully}

  postgresql:
    <<: *confined
    image: postgres:17-bookworm
    user: "999:999"
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment: {POSTGRES_USER: maskwire, POSTGRES_DB: maskwire, POSTGRES_PASSWORD: *password}
    shm_size: 256m
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    networks: [database]
    volumes: ["database:/var/lib/postgresql/data"]

networks:
  # It has no route out, so the worker, which compiles what authors send, reaches nothing beyond it.
  database: {internal: true}

volumes:
  root:
  gateway:
  broker:
  trainer:
  database:
  models:
