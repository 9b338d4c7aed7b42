"""The types that every layer shares: statuses, findings, versions and launches."""
