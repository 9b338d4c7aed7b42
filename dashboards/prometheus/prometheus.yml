# For a Prometheus on the server's machine. From elsewhere, see docs/metrics.md.
# It needs a token beside this file, which only Prometheus's user should be able to read:
#   gpufleet token create --role metrics | install -m 600 /dev/stdin metrics.token
global:
  # Over 1,000 hosts, make this 60s, and add scrape_timeout: 30s.
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: gpufleet
    authorization: {credentials_file: metrics.token}
    static_configs:
      - targets: ["127.0.0.1:7441"]
