"""Looking after what a server stores: backups, restoring, moving, and forgetting."""
