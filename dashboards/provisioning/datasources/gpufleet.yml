# Copy to /etc/grafana/provisioning/datasources, unless Grafana already knows your Prometheus.
apiVersion: 1
datasources:
  - name: gpufleet
    uid: gpufleet-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Prometheus's scrape interval.
      timeInterval: 15s
      httpMethod: POST
