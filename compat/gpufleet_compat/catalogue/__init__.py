"""What files cannot tell: NVIDIA's support tables, published builds and known failures."""
