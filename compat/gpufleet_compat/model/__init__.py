"""The words and values that every layer shares: statuses, findings, versions and launches."""
