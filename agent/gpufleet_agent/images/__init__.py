"""Opens container images as roots. Nothing is mounted, and no engine is asked."""
