# dashboards/install.py copies this to Grafana, and the JSON files to the path below.
apiVersion: 1
providers:
  - name: gpufleet
    folder: gpufleet
    type: file
    # An update of the files would discard what was saved. Save a copy instead.
    allowUiUpdates: false
    options:
      path: /etc/grafana/gpufleet/dashboards
