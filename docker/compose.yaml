# Kafka, workers, control, Prometheus and Grafana. Choose a feed with --profile demo, archive or live.
name: unbunch

# No `image`: services that build one tag at once can fail. Each gets a tag of its own, on shared layers.
x-unbunch: &unbunch
  pull_policy: build
  build: { context: .., dockerfile: docker/Dockerfile }
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file:
    - { path: unbunch.env, required: false }
  environment:
    UNBUNCH_KAFKA: kafka:9092
    UNBUNCH_HOST: 0.0.0.0
    TMPDIR: /cache
  volumes:
    - cache:/cache
    - data:/data
    - ${INPUTS:-./inputs}:/inputs:ro
  depends_on:
    kafka: { condition: service_healthy }

x-serving: &serving
  <<: *unbunch
  restart: unless-stopped
  stop_grace_period: 30s
  networks:
    default: { aliases: [unbunch-metrics] }
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9480/healthz')"]
    interval: 15s
    timeout: 10s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      interval: 15s
      timeout: 15s
      start_period: 30s

  worker:
    <<: *serving
    command: [worker, --metrics-port, "9480"]
    deploy: { replicas: "${WORKERS:-2}" }

  control:
    <<: *serving
    command: [control]
    ports: ["127.0.0.1:9480:9480"]

  # These take a share of the routes. The page on port 9480 still shows them all.
  more-control:
    <<: *serving
    command: [control]
    deploy: { replicas: "${MORE_CONTROL:-0}" }

  demo-data:
    <<: *unbunch
    profiles: [demo]
    command: [demo, --out, /data/demo, --exit]

  demo:
    <<: *unbunch
    profiles: [demo]
    command: [replay, /data/demo/today/simulated-siri.csv, --timezone, Asia/Shanghai, --speed, "${SPEED:-5}"]
    depends_on:
      kafka: { condition: service_healthy }
      demo-data: { condition: service_completed_successfully }

  archive:
    <<: *unbunch
    profiles: [archive]
    command: [replay, "/inputs/${ARCHIVE:-archive}", --speed, "${SPEED:-60}"]

  live:
    <<: *serving
    profiles: [live]
    command: [live, "${FEED_URL:-}", --serve]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      # By size alone: the default, by age, would delete an archive's history as soon as it was loaded.
      - --storage.tsdb.retention.size=${RETENTION_SIZE:-20GB}
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 15s

  alertmanager:
    image: prom/alertmanager:v0.28.1
    profiles: [alerts]
    restart: unless-stopped
    command: [--config.file=/etc/alertmanager/alertmanager.yaml, --storage.path=/alertmanager, --cluster.listen-address=]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9093/-/ready"]
      interval: 15s

  grafana:
    image: grafana/grafana:12.2.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin user}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 15s
      start_period: 30s

volumes: { alertmanager: {}, cache: {}, data: {}, grafana: {}, kafka: {}, prometheus: {} }
