global:
  # Over 1,000 hosts, make this 60s, and add scrape_timeout: 30s.
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: gpufleet
    scheme: https
    authorization: {credentials_file: gpufleet/metrics.token}
    tls_config: {ca_file: gpufleet/ca.pem, server_name: gpufleet-server}
    static_configs: [{targets: ["server:7441"]}]
