"""Changes that have not been made: edit a Snapshot, judge it, and compare."""
