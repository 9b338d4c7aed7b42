"""Backup, restore, moving the database, and pruning old history."""
