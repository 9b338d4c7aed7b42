# promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [gpufleet, gpufleet-server]
tests:
  - name: incompatible-upgrade fires once while it is open, and not while silenced
    interval: 1m
    input_series:
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="incompatible-upgrade", instance="a"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="incompatible-upgrade", instance="b"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_silenced{hostname="ws-07", kind="incompatible-upgrade"}', values: _ _ 1 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: GpufleetIncompatibleUpgrade}
      - eval_time: 1m
        alertname: GpufleetIncompatibleUpgrade
        exp_alerts:
          - exp_labels: {hostname: ws-07, kind: incompatible-upgrade, severity: critical}
            exp_annotations:
              summary: A change on ws-07 broke a GPU stack that worked.
              description: "For the details and the fix, run: gpufleet alerts"
      - {eval_time: 2m, alertname: GpufleetIncompatibleUpgrade}
      - {eval_time: 3m, alertname: GpufleetIncompatibleUpgrade}

  - name: gpu-missing fires once while it is open, and not while silenced
    interval: 1m
    input_series:
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="gpu-missing", instance="a"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="gpu-missing", instance="b"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_silenced{hostname="ws-07", kind="gpu-missing"}', values: _ _ 1 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: GpufleetGpuMissing}
      - eval_time: 1m
        alertname: GpufleetGpuMissing
        exp_alerts:
          - exp_labels: {hostname: ws-07, kind: gpu-missing, severity: critical}
            exp_annotations:
              summary: A GPU of ws-07 has gone.
              description: "For the details and the fix, run: gpufleet alerts"
      - {eval_time: 2m, alertname: GpufleetGpuMissing}
      - {eval_time: 3m, alertname: GpufleetGpuMissing}

  - name: gpu-fault fires once while it is open, and not while silenced
    interval: 1m
    input_series:
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="gpu-fault", instance="a"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="gpu-fault", instance="b"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_silenced{hostname="ws-07", kind="gpu-fault"}', values: _ _ 1 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: GpufleetGpuFault}
      - eval_time: 1m
        alertname: GpufleetGpuFault
        exp_alerts:
          - exp_labels: {hostname: ws-07, kind: gpu-fault, severity: critical}
            exp_annotations:
              summary: A GPU of ws-07 has a hardware fault, or it or its driver is stuck.
              description: "For the details and the fix, run: gpufleet alerts"
      - {eval_time: 2m, alertname: GpufleetGpuFault}
      - {eval_time: 3m, alertname: GpufleetGpuFault}

  - name: next-boot-risk fires once while it is open, and not while silenced
    interval: 1m
    input_series:
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="next-boot-risk", instance="a"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="next-boot-risk", instance="b"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_silenced{hostname="ws-07", kind="next-boot-risk"}', values: _ _ 1 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: GpufleetNextBootRisk}
      - eval_time: 1m
        alertname: GpufleetNextBootRisk
        exp_alerts:
          - exp_labels: {hostname: ws-07, kind: next-boot-risk, severity: warning}
            exp_annotations:
              summary: The next restart of ws-07 will lose its NVIDIA driver.
              description: "For the details and the fix, run: gpufleet alerts"
      - {eval_time: 2m, alertname: GpufleetNextBootRisk}
      - {eval_time: 3m, alertname: GpufleetNextBootRisk}

  - name: job-on-cpu fires once while it is open, and not while silenced
    interval: 1m
    input_series:
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="job-on-cpu", instance="a"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="job-on-cpu", instance="b"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_silenced{hostname="ws-07", kind="job-on-cpu"}', values: _ _ 1 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: GpufleetJobOnCpu}
      - eval_time: 1m
        alertname: GpufleetJobOnCpu
        exp_alerts:
          - exp_labels: {hostname: ws-07, kind: job-on-cpu, severity: warning}
            exp_annotations:
              summary: A job on ws-07 runs on the CPU, as it cannot use a GPU.
              description: "For the details and the fix, run: gpufleet alerts"
      - {eval_time: 2m, alertname: GpufleetJobOnCpu}
      - {eval_time: 3m, alertname: GpufleetJobOnCpu}

  - name: memory-missing fires once while it is open, and not while silenced
    interval: 1m
    input_series:
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="memory-missing", instance="a"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="memory-missing", instance="b"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_silenced{hostname="ws-07", kind="memory-missing"}', values: _ _ 1 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: GpufleetMemoryMissing}
      - eval_time: 1m
        alertname: GpufleetMemoryMissing
        exp_alerts:
          - exp_labels: {hostname: ws-07, kind: memory-missing, severity: warning}
            exp_annotations:
              summary: Some memory of ws-07 has gone.
              description: "For the details and the fix, run: gpufleet alerts"
      - {eval_time: 2m, alertname: GpufleetMemoryMissing}
      - {eval_time: 3m, alertname: GpufleetMemoryMissing}

  - name: agent-silent fires once while it is open, and not while silenced
    interval: 1m
    input_series:
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="agent-silent", instance="a"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="agent-silent", instance="b"}', values: _ 1 1 stale}
      - {series: 'gpufleet_alert_silenced{hostname="ws-07", kind="agent-silent"}', values: _ _ 1 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: GpufleetAgentSilent}
      - eval_time: 1m
        alertname: GpufleetAgentSilent
        exp_alerts:
          - exp_labels: {hostname: ws-07, kind: agent-silent, severity: warning}
            exp_annotations:
              summary: The agent of ws-07 fell silent with no shutdown or sleep.
              description: "For the details and the fix, run: gpufleet alerts"
      - {eval_time: 2m, alertname: GpufleetAgentSilent}
      - {eval_time: 3m, alertname: GpufleetAgentSilent}

  - name: an environment that was always broken wakes no one
    interval: 1m
    input_series:
      - {series: 'gpufleet_environment_status{hostname="ws-07", status="broken"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: GpufleetIncompatibleUpgrade}

  - name: an alert outlasts the absence of every server, and ends when one says so
    interval: 1m
    input_series:
      - {series: 'up{job="gpufleet", instance="a"}', values: 1 0x20 1 1}
      - {series: 'gpufleet_alert_active{hostname="ws-07", kind="gpu-fault", instance="a"}', values: 1 stale}
    alert_rule_test:
      - eval_time: 21m
        alertname: GpufleetGpuFault
        exp_alerts:
          - exp_labels: {hostname: ws-07, kind: gpu-fault, severity: critical}
            exp_annotations:
              summary: A GPU of ws-07 has a hardware fault, or it or its driver is stuck.
              description: "For the details and the fix, run: gpufleet alerts"
      - {eval_time: 22m, alertname: GpufleetGpuFault}

  - name: the server is down only when every one has been for a while
    interval: 1m
    input_series:
      - {series: 'up{job="gpufleet", instance="a"}', values: 0x20}
      - {series: 'up{job="gpufleet", instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 12m, alertname: GpufleetServerDown}
      - eval_time: 16m
        alertname: GpufleetServerDown
        exp_alerts: &down
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No gpufleet server works, so no upgrade is being watched.
              description: &why It is down, or cannot use its database. Its /healthz and its log say which.

  - name: a database that fails for more than a moment, now to write and now to read
    interval: 1m
    input_series:
      - {series: 'up{job="gpufleet", instance="a"}', values: 1 1 1 1 0 1 0 1 0 1}
      - {series: 'gpufleet_server_database_up{job="gpufleet", instance="a"}', values: 1 0 1 0 stale 0 stale 0 stale 1}
    alert_rule_test:
      - {eval_time: 7m, alertname: GpufleetServerDown}
      - {eval_time: 8m, alertname: GpufleetServerDown, exp_alerts: *down}
      - {eval_time: 9m, alertname: GpufleetServerDown}

  - name: two servers of three do not work, until none does
    interval: 1m
    input_series:
      - {series: 'up{job="gpufleet", instance="a"}', values: 0x30}
      - {series: 'up{job="gpufleet", instance="b"}', values: 1x30}
      - {series: 'gpufleet_server_database_up{job="gpufleet", instance="b"}', values: 0x30}
      - {series: 'up{job="gpufleet", instance="c"}', values: 1x19 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: GpufleetOneServerDown}
      - {eval_time: 21m, alertname: GpufleetOneServerDown}
      - {eval_time: 11m, alertname: GpufleetServerDown}
      - eval_time: 11m
        alertname: GpufleetOneServerDown
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The gpufleet server a does not work, though another does.
              description: *why
          - exp_labels: {instance: b, severity: warning}
            exp_annotations:
              summary: The gpufleet server b does not work, though another does.
              description: *why

  - name: calls fail by the server's fault, not the caller's or the database's
    interval: 1m
    input_series:
      - {series: 'gpufleet_server_calls_total{instance="a", method="Report", code="OK"}', values: 0+90x20}
      - {series: 'gpufleet_server_calls_total{instance="a", method="Report", code="INTERNAL"}', values: 0+10x20}
      - {series: 'gpufleet_server_calls_total{instance="b", method="Report", code="OK"}', values: 0+90x20}
      - {series: 'gpufleet_server_calls_total{instance="b", method="Report", code="UNAUTHENTICATED"}', values: 0+90x20}
      - {series: 'gpufleet_server_calls_total{instance="b", method="Report", code="INTERNAL"}', values: 0+1x20}
      - {series: 'gpufleet_server_calls_total{instance="c", method="Report", code="UNAVAILABLE"}', values: 0+90x20}
      - {series: 'gpufleet_server_database_up{instance="c"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: GpufleetCallsFailing}
      - eval_time: 15m
        alertname: GpufleetCallsFailing
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The gpufleet server a fails more than 5% of its calls.

  - name: agents are answered slowly, while a slow plan is no fault
    interval: 1m
    input_series:
      - {series: 'gpufleet_server_call_duration_seconds_sum{instance="a", method="Heartbeat"}', values: 0+30x20}
      - {series: 'gpufleet_server_call_duration_seconds_count{instance="a", method="Heartbeat"}', values: 0+10x20}
      - {series: 'gpufleet_server_call_duration_seconds_sum{instance="b", method="Heartbeat"}', values: 0+1x20}
      - {series: 'gpufleet_server_call_duration_seconds_count{instance="b", method="Heartbeat"}', values: 0+10x20}
      - {series: 'gpufleet_server_call_duration_seconds_sum{instance="b", method="Plan"}', values: 0+50x20}
      - {series: 'gpufleet_server_call_duration_seconds_count{instance="b", method="Plan"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: GpufleetCallsSlow}
      - eval_time: 15m
        alertname: GpufleetCallsSlow
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The gpufleet server a takes over 2 s to answer an agent.

  - name: a server restarts again and again, not once
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="gpufleet", instance="a"}', values: 0+60x10}
      - {series: 'process_start_time_seconds{job="gpufleet", instance="b"}', values: 0x4 300x5}
      - {series: 'process_start_time_seconds{job="node", instance="c"}', values: 0+60x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: GpufleetServerRestarting}
      - eval_time: 8m
        alertname: GpufleetServerRestarting
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The gpufleet server a keeps restarting.

  - name: a server nears its limit of open files
    interval: 1m
    input_series:
      - {series: 'process_open_fds{job="gpufleet", instance="a"}', values: 1000x10}
      - {series: 'process_max_fds{job="gpufleet", instance="a"}', values: 1024x10}
      - {series: 'process_open_fds{job="gpufleet", instance="b"}', values: 1000x10}
      - {series: 'process_max_fds{job="gpufleet", instance="b"}', values: 65536x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpufleetServerShortOfFiles}
      - eval_time: 6m
        alertname: GpufleetServerShortOfFiles
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The gpufleet server a is near its limit of open files.

  - name: a stuck channel fires once for two servers, and a short failure does not
    interval: 1m
    input_series:
      - {series: 'gpufleet_server_outbox_messages{channel="webhook", instance="a"}', values: 2x40}
      - {series: 'gpufleet_server_outbox_messages{channel="webhook", instance="b"}', values: 2x40}
      - {series: 'gpufleet_server_outbox_messages{channel="mail", instance="a"}', values: 0x25 3x5 0x9}
    alert_rule_test:
      - {eval_time: 29m, alertname: GpufleetNotificationsStuck}
      - eval_time: 31m
        alertname: GpufleetNotificationsStuck
        exp_alerts:
          - exp_labels: {channel: webhook, severity: warning}
            exp_annotations:
              summary: Notifications have been waiting for the channel webhook for 30 minutes.
              description: "To see why, run: gpufleet alerts test"
