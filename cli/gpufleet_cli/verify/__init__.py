"""`gpufleet verify`: runs an environment's packages, always as the caller."""
