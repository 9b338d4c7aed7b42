"""When an alert is raised and when it ends: modules for each kind.

rules.py lists what runs on each Snapshot. The rest runs on heartbeats, or in sweeps.
"""
