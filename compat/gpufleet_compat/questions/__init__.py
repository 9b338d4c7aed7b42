"""Questions to a server, shared by the commands, `gpufleet.Client` and /api/v1."""
