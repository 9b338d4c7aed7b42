# Copy to /etc/grafana/provisioning/dashboards, and the JSON files to the path below.
apiVersion: 1
providers:
  - name: gpufleet
    folder: gpufleet
    type: file
    # So that a new default for the Page variable can be saved.
    allowUiUpdates: true
    options:
      path: /etc/grafana/gpufleet/dashboards
