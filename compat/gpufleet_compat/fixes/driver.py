"""Fixes for the driver, worded for Linux, Windows or WSL."""

from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix

_KERNEL_LOG = "sudo dmesg | grep -i nvrm"
_RESTART_WSL = "Then run `wsl --shutdown` in Windows."


def install_driver(host_gpu: HostGpu, which: str) -> str:
    if host_gpu.is_wsl:
        return f"Install {which} in Windows. Never install a Linux driver inside WSL."
    needs = "an administrator" if host_gpu.os == "windows" else "root"
    return f"Install {which} and restart; that takes {needs}."


def inspect_driver(host_gpu: HostGpu) -> Fix:
    if host_gpu.driver_os == "windows":
        advice = (
            "See whether the driver answers, and what Windows' Device Manager says of the card."
        )
        return Fix(advice, ("nvidia-smi",))
    return Fix(
        "See whether the driver answers, and what the kernel says.", ("nvidia-smi", _KERNEL_LOG)
    )


def fix_driver_in_wsl(host_gpu: HostGpu) -> Fix:
    """Return the fix under WSL, which uses Windows' driver. A Linux driver only hides that."""
    folder = host_gpu.driver.library_folder
    if folder and not folder.startswith("/usr/lib/wsl/"):
        return Fix(
            f"Remove the Linux driver's packages, whose libraries in {folder} hide those of "
            f"Windows' driver. {_RESTART_WSL}"
        )
    return Fix(f"{install_driver(host_gpu, 'the NVIDIA driver')} {_RESTART_WSL}")


def restart(host_gpu: HostGpu) -> Fix:
    if host_gpu.is_wsl:
        return fix_driver_in_wsl(host_gpu)
    if host_gpu.os == "windows":
        return Fix("Restart the machine. If they still differ, install the driver again.")
    return Fix(
        "Restart the machine, which loads the new module. If they still differ, two "
        "drivers are installed: remove one. In a container, remove the image's own.",
        ("sudo reboot",),
    )
