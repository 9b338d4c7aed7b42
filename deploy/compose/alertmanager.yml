# As it is, this notifies no one. Add a receiver at least for the server's own health: the server sends
# the fleet's alerts through its own channels, but cannot say that it is down.
route:
  receiver: admin
  group_by: [alertname]
receivers:
  - name: admin
    # webhook_configs:
    #   - url: https://hooks.lab.example/alertmanager
