"""How two Snapshots and their verdicts differ."""
