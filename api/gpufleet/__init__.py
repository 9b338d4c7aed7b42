"""gpufleet's public Python API."""
