apiVersion: 1
datasources:
  - name: gpufleet
    uid: gpufleet-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData: {timeInterval: 15s, httpMethod: POST}
