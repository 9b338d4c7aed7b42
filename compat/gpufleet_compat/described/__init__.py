"""Stacks that are typed rather than installed, made into Snapshots for the same `judge`.

The steps are `text`, `requirements`, `builds` and `facts`. `installation` runs the last three in
one call, which check, find and plan share. `snapshot` adds the machine, and `verdicts` judges it.
"""
