"""What the agent and the rules must agree on about libraries' names."""

_DRIVER = ("libcuda.so", "libnvidia-", "libnvcuvid.so", "nvcuda.dll", "nvml.dll", "nvcuvid.dll")


def is_driver_library(name: str) -> bool:
    """Return whether it comes with NVIDIA's driver. Such a library's symbols are not looked up."""
    return name.lower().startswith(_DRIVER)
