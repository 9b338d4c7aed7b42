"""The most that a server takes in one report. Agents keep within it."""

MAX_ENVIRONMENTS = 1000
MAX_GPUS = 64
# Environments times GPUs.
MAX_PAIRS = 16_000
