# The server's alerts, for labs that run Alertmanager. The server has already waited for installers
# and compared with what last worked, so these rules add no delay. `max by` keeps one series when
# several servers are scraped.
groups:
  - name: gpufleet
    rules:
      # 0 for a server that gives no metrics, as when it cannot read its database, and for one that
      # can only read it.
      - record: gpufleet:server_working
        expr: min by (instance) (gpufleet_server_database_up == 0 or up{job="gpufleet"})

      # While no server gives metrics, each alert stays as it was. Otherwise a restart would end
      # them all, and raise them again.
      - record: gpufleet:alert_unsilenced
        expr: |
          max by (hostname, kind) (gpufleet_alert_active)
            unless on (hostname, kind) gpufleet_alert_silenced
          or on (hostname, kind)
            gpufleet:alert_unsilenced and on () max(up{job="gpufleet"}) == 0

      - alert: GpufleetIncompatibleUpgrade
        expr: gpufleet:alert_unsilenced{kind="incompatible-upgrade"}
        labels: {severity: critical}
        annotations:
          summary: A change on {{ $labels.hostname }} broke a GPU stack that worked.
          description: &look "For the details and the fix, run: gpufleet alerts"

      - alert: GpufleetGpuMissing
        expr: gpufleet:alert_unsilenced{kind="gpu-missing"}
        labels: {severity: critical}
        annotations:
          summary: A GPU of {{ $labels.hostname }} has gone.
          description: *look

      - alert: GpufleetGpuFault
        expr: gpufleet:alert_unsilenced{kind="gpu-fault"}
        labels: {severity: critical}
        annotations:
          summary: A GPU of {{ $labels.hostname }} has a hardware fault, or it or its driver is stuck.
          description: *look

      - alert: GpufleetNextBootRisk
        expr: gpufleet:alert_unsilenced{kind="next-boot-risk"}
        labels: {severity: warning}
        annotations:
          summary: The next restart of {{ $labels.hostname }} will lose its NVIDIA driver.
          description: *look

      - alert: GpufleetJobOnCpu
        expr: gpufleet:alert_unsilenced{kind="job-on-cpu"}
        labels: {severity: warning}
        annotations:
          summary: A job on {{ $labels.hostname }} runs on the CPU, as it cannot use a GPU.
          description: *look

      - alert: GpufleetMemoryMissing
        expr: gpufleet:alert_unsilenced{kind="memory-missing"}
        labels: {severity: warning}
        annotations:
          summary: Some memory of {{ $labels.hostname }} has gone.
          description: *look

      - alert: GpufleetAgentSilent
        expr: gpufleet:alert_unsilenced{kind="agent-silent"}
        labels: {severity: warning}
        annotations:
          summary: The agent of {{ $labels.hostname }} fell silent with no shutdown or sleep.
          description: *look

      - alert: GpufleetServerDown
        expr: max(gpufleet:server_working) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gpufleet server works, so no upgrade is being watched.
          description: &why It is down, or cannot use its database. Its /healthz and its log say which.

      - alert: GpufleetOneServerDown
        expr: gpufleet:server_working == 0 and on () max(gpufleet:server_working) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gpufleet server {{ $labels.instance }} does not work, though another does.
          description: *why

  # Each server has these series for itself, so these rules keep `instance`.
  - name: gpufleet-server
    rules:
      # A bad token or a mistyped name is the caller's fault, and is left out.
      - alert: GpufleetCallsFailing
        expr: |
          sum by (instance) (
            rate(gpufleet_server_calls_total{code=~"UNKNOWN|INTERNAL|UNAVAILABLE|DATA_LOSS"}[5m])
          ) / sum by (instance) (rate(gpufleet_server_calls_total[5m])) > 0.05
          unless on (instance) gpufleet:server_working == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gpufleet server {{ $labels.instance }} fails more than 5% of its calls.

      # An agent gives up after 20 s. A person's `plan` may rightly take longer.
      - alert: GpufleetCallsSlow
        expr: |
          sum by (instance) (
            rate(gpufleet_server_call_duration_seconds_sum{method=~"Heartbeat|Report"}[5m])
          ) / sum by (instance) (
            rate(gpufleet_server_call_duration_seconds_count{method=~"Heartbeat|Report"}[5m])
          ) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gpufleet server {{ $labels.instance }} takes over 2 s to answer an agent.

      - alert: GpufleetServerRestarting
        expr: max by (instance) (changes(process_start_time_seconds{job="gpufleet"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The gpufleet server {{ $labels.instance }} keeps restarting.

      # Each agent holds a connection.
      - alert: GpufleetServerShortOfFiles
        expr: max by (instance) (process_open_fds{job="gpufleet"} / process_max_fds) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gpufleet server {{ $labels.instance }} is near its limit of open files.

      # Servers share one outbox.
      - alert: GpufleetNotificationsStuck
        expr: max by (channel) (gpufleet_server_outbox_messages) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Notifications have been waiting for the channel {{ $labels.channel }} for 30 minutes.
          description: "To see why, run: gpufleet alerts test"
