"""Mending a driver, in the terms of the system that it runs on."""

from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix

_KERNEL_LOG = "sudo dmesg | grep -i nvrm"
_RESTART_WSL = "Then run `wsl --shutdown` in Windows."


def install_driver(machine: HostGpu, which: str) -> str:
    if machine.is_wsl:
        return f"Install {which} in Windows. Never install a Linux driver inside WSL."
    needs = "an administrator" if machine.os == "windows" else "root"
    return f"Install {which} and restart; that takes {needs}."


def inspect_driver(machine: HostGpu) -> Fix:
    if machine.driver_os == "windows":
        advice = (
            "See whether the driver answers, and what Windows' Device Manager says of the card."
        )
        return Fix(advice, ("nvidia-smi",))
    return Fix(
        "See whether the driver answers, and what the kernel says.", ("nvidia-smi", _KERNEL_LOG)
    )


def fix_driver_in_wsl(machine: HostGpu) -> Fix:
    """WSL brings Windows' driver along. A Linux driver's libraries can only hide it."""
    folder = machine.driver.library_folder
    if folder and not folder.startswith("/usr/lib/wsl/"):
        return Fix(
            f"Remove the Linux driver's packages, whose libraries in {folder} hide those of "
            f"Windows' driver. {_RESTART_WSL}"
        )
    return Fix(f"{install_driver(machine, 'the NVIDIA driver')} {_RESTART_WSL}")


def restart(machine: HostGpu) -> Fix:
    if machine.is_wsl:
        return fix_driver_in_wsl(machine)
    if machine.os == "windows":
        return Fix("Restart the machine. If they still differ, install the driver again.")
    return Fix(
        "Restart the machine, which loads the new module. If they still differ, two "
        "drivers are installed: remove one. In a container, remove the image's own.",
        ("sudo reboot",),
    )
