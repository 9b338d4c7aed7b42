"""When an alert is raised and when it ends: one module for each kind, listed in rules.py."""
