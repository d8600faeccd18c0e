# The whole stack on one machine, fed with generated ticks. See docs/deploying.md.
# Nothing here asks for a password, which is why every port is published on loopback only.

x-tickgate: &tickgate
  build: {context: ., dockerfile: ops/Dockerfile}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 30s
  environment:
    TICKGATE_BROKERS: kafka:19092
    TICKGATE_SCHEMA_REGISTRY: http://karapace:8081
  volumes:
    - ./registry:/srv/registry:ro
    - ./schemas:/srv/schemas:ro
    - ./ops/feeder.py:/srv/ops/feeder.py:ro
  depends_on:
    kafka: {condition: service_healthy}
    karapace: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      CLUSTER_ID: dGlja2dhdGUtY29tcG9zZQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  karapace:
    # Built from its source, unless KARAPACE_IMAGE names an image that can be pulled.
    image: ${KARAPACE_IMAGE:-karapace:6.2.0}
    build:
      context: https://github.com/Aiven-Open/karapace.git#6.2.0
      dockerfile: container/Dockerfile
      args: {KARAPACE_VERSION: 6.2.0, PYTHON_VERSION: "3.12"}
    entrypoint: [python3, -m, karapace]
    ports: ["127.0.0.1:8081:8081"]
    environment:
      KARAPACE_KARAPACE_REGISTRY: "true"
      KARAPACE_BOOTSTRAP_URI: kafka:19092
      KARAPACE_HOST: 0.0.0.0
      KARAPACE_PORT: 8081
      KARAPACE_ADVERTISED_HOSTNAME: karapace
      KARAPACE_LOG_LEVEL: WARNING
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/subjects')"]
      interval: 5s
      retries: 24

  gate:
    <<: *tickgate
    command: [run, trades, --listen, "0.0.0.0:9464"]
    ports: ["127.0.0.1:9464:9464"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 10s
      start_period: 60s

  feeder:
    <<: *tickgate
    entrypoint: [python, ops/feeder.py]

  pager:
    <<: *tickgate
    # --min-open need only outlast the group_wait and group_interval of ops/alertmanager/alertmanager.yml.
    command: [page, trades, --alertmanager, "http://alertmanager:9093", --min-open, 10s, --listen, "0.0.0.0:9465"]
    depends_on:
      kafka: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./ops/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    image: prom/alertmanager:v0.34.0
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./ops/alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tickgate.json
    volumes:
      - ./ops/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  kafka:
  prometheus:
  alertmanager:
