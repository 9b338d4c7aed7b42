"""Takes in what agents send: reports and heartbeats."""
