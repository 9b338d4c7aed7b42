"""The report of GPU-hours, which the RPC, the page and the metrics share."""
