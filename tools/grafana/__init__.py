"""Draws the dashboards with Grafana's own libraries, as Prometheus scrapes the demo lab."""
