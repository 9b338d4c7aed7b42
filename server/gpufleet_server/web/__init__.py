"""The HTTP side: the page, /metrics and /healthz."""
