"""The /metrics output: the fleet, and the server's own health."""
