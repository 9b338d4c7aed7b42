"""`gpufleet run`: what a command would start, whether that can use a GPU, and becoming it."""
