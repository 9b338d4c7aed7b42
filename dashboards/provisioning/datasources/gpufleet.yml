# gpufleet's installer writes this once, and then leaves it for you to edit.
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
