"""Limits on the size of one report. The server enforces them, and agents keep within them."""

MAX_ENVIRONMENTS = 1000
MAX_GPUS = 64
# Environments times GPUs.
MAX_PAIRS = 16_000
# Serialised and not compressed: one environment, and all that a partial report names.
MAX_ENVIRONMENT_BYTES = 16 << 20
MAX_FACTS_BYTES = 64 << 20
