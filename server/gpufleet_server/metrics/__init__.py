"""What /metrics gives: the fleet, and the server's own health."""
