"""Installs the agent or the server as a service, under systemd or on Windows."""
