"""Facts that installed files lack: NVIDIA's support tables, published builds, known failures."""
