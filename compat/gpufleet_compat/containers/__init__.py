"""How NVIDIA's container toolkit and the engines give an image the host's driver."""
