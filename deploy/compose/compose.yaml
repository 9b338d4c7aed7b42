# gpufleet's server with Prometheus, Alertmanager and Grafana. In this folder:
#
#   echo GPUFLEET_HOST=gpus.lab.example > .env     # the name by which the lab reaches this machine
#   docker compose up --detach --build
#
# See docs/metrics.md, and docs/testing.md for how far this was checked.
name: gpufleet

x-gpufleet: &gpufleet
  build:
    context: ../..
    dockerfile: deploy/compose/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *gpufleet
    command: [gpufleet, server]
    # Not flags, so that `docker compose exec server gpufleet ...` knows them too.
    environment:
      GPUFLEET_CONFIG: /etc/gpufleet/gpufleet.toml
      GPUFLEET_DATA_DIR: /var/lib/gpufleet/server
      GPUFLEET_LISTEN: 0.0.0.0:7440
      GPUFLEET_HTTP_LISTEN: 0.0.0.0:7441
      GPUFLEET_ADVERTISE: ${GPUFLEET_HOST:?set it in .env to this machine's name or address}:7440
    ports: ["7440:7440", "7441:7441"]
    volumes:
      - server:/var/lib/gpufleet
      - ./gpufleet.toml:/etc/gpufleet/gpufleet.toml:ro
    # Each agent holds a connection.
    ulimits:
      nofile: {soft: 65536, hard: 65536}
    healthcheck:
      test: [CMD, python, /opt/gpufleet/hand_over.py, --only-check-health]
      interval: 10s
      start_period: 1m
    restart: unless-stopped

  # Runs at each `up`, and ends. It gives the others what they need and no more.
  hand-over:
    <<: *gpufleet
    command:
      - python
      - /opt/gpufleet/hand_over.py
      - --server=server:7441
      - --page=https://${GPUFLEET_HOST}:7441
      - --for-prometheus=/srv/for-prometheus
      - --for-grafana=/srv/for-grafana
    environment:
      GPUFLEET_DATA_DIR: /var/lib/gpufleet/server
    volumes:
      - server:/var/lib/gpufleet
      - for-prometheus:/srv/for-prometheus
      - for-grafana:/srv/for-grafana
    depends_on:
      server: {condition: service_healthy}

  # Prometheus and Alertmanager ask for no password, so they publish no port. See them in Grafana.
  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      # An alert's "Source" link is this with /graph added, which Grafana takes for a title.
      - --web.external-url=${GRAFANA_URL:-http://localhost:3000}/d/gpufleet-fleet
      - --web.route-prefix=/
    volumes:
      - prometheus:/prometheus
      - for-prometheus:/etc/prometheus/gpufleet:ro
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../dashboards/prometheus/rules.yml:/etc/prometheus/rules.yml:ro
    depends_on:
      hand-over: {condition: service_completed_successfully}
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - alertmanager:/alertmanager
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /etc/grafana/gpufleet/admin-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/gpufleet/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    # It serves plain HTTP. GRAFANA_LISTEN=0.0.0.0:3000 in .env opens it to the lab all the same.
    ports: ["${GRAFANA_LISTEN:-127.0.0.1:3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - for-grafana:/etc/grafana/gpufleet:ro
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/gpufleet.yml:ro
      - ../../dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
    depends_on:
      hand-over: {condition: service_completed_successfully}
    restart: unless-stopped

volumes:
  server:
  prometheus:
  alertmanager:
  grafana:
  for-prometheus:
  for-grafana:
