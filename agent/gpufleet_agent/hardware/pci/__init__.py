"""NVIDIA's cards and kernel driver, as the system shows them without NVML."""

import sys

if sys.platform == "win32":
    from gpufleet_agent.hardware.pci.windows import *  # noqa: F403
else:
    from gpufleet_agent.hardware.pci.linux import *  # noqa: F403
