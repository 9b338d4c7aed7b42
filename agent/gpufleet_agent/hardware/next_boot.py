"""The kernel that will boot next, and the NVIDIA module that it would load."""

import os
import platform
import re
import shutil
import subprocess
import sys

from gpufleet_agent.hardware.boot_loader import default_kernel, version_order
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import NextBoot

# Debian renames the module: nvidia-current, nvidia-tesla-470.
_MODULE = re.compile(
    r"^(\S*/nvidia(?:-(?:current|open|tesla|legacy|\d+x*))*\.ko(?:\.\w+)?):", re.MULTILINE
)
_ENROLLED_KEYS = "/sys/firmware/efi/mok-variables/MokListRT"


def read_next_boot(root: str) -> NextBoot:
    if sys.platform == "win32":
        return NextBoot(probe=files.absent())
    modules = f"{root}/lib/modules"
    try:
        kernels = [
            name
            for name in files.names_in(modules)
            if files.exists(f"{root}/boot/vmlinuz-{name}")
            or files.exists(f"{modules}/{name}/vmlinuz")
        ]
        release = files.read_text_or_empty(f"{root}/proc/sys/kernel/osrelease").strip()
        is_wsl = "microsoft" in (release or platform.release())
        # In WSL and in containers, the kernels on this disk are not the ones that boot.
        if not kernels or not files.exists(f"{root}/proc/driver/nvidia/version") or is_wsl:
            return NextBoot(probe=files.absent())
        kernel, source = max(kernels, key=version_order), None
        if (default := default_kernel(root)) and default.kernel in kernels:
            kernel, source = default
        boot = NextBoot(
            probe=files.read(),
            kernel=kernel,
            chosen_by=source,
            signatures_are_enforced=_enforces_signatures(root),
        )
        listing = files.read_text(f"{modules}/{kernel}/modules.dep", limit=16 << 20)
    except OSError as error:
        return NextBoot(probe=files.unreadable(error))
    if listing is None:
        boot.module_probe.CopyFrom(files.unreadable(f"kernel {kernel} has no modules.dep"))
    elif listed := _MODULE.findall(listing):
        boot.module_is_listed = True
        _read_module(boot, root, [os.path.join(modules, kernel, path) for path in listed])
    else:
        boot.module_probe.CopyFrom(files.absent())
    return boot


def _enforces_signatures(root: str) -> bool:
    """Return True if the running kernel enforces signatures. Not all do under Secure Boot."""
    forced = files.read_text_or_empty(f"{root}/sys/module/module/parameters/sig_enforce")
    lockdown = files.read_text_or_empty(f"{root}/sys/kernel/security/lockdown")
    return forced.startswith("Y") or "[integrity]" in lockdown or "[confidentiality]" in lockdown


def _read_module(boot: NextBoot, root: str, paths: list[str]) -> None:
    # modinfo undoes every compression and parses the signature. It is the system's, not a user's.
    modinfo = shutil.which("modinfo", path="/usr/sbin:/sbin:/usr/bin:/bin")
    files.record_fingerprint(paths[0])
    try:
        if not modinfo:
            raise OSError("modinfo is not installed")
        if len(paths) > 1:
            raise OSError("there are several NVIDIA modules")
        text = subprocess.run(
            [modinfo, paths[0]],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=10,
            check=True,
            env={},
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        boot.module_probe.CopyFrom(files.unreadable(str(error)))
        return
    fields = dict(re.findall(r"^(\w+): *(.*(?:\n\t\t.*)*)", text, re.MULTILINE))
    boot.module_probe.CopyFrom(files.read())
    boot.module_is_open = "MIT/GPL" in fields.get("license", "")
    boot.module_is_signed = "sig_id" in fields
    if "version" in fields:
        boot.module_version = fields["version"]
    # A distribution's key is built into its kernel. DKMS signs with one that must be enrolled.
    serial = re.sub(r"[^0-9A-F]", "", fields.get("sig_key", ""))
    if serial and len(serial) % 2 == 0 and re.search(r"/(dkms|extra)/", paths[0]):
        try:
            with files.open_regular(root + _ENROLLED_KEYS) as keys:
                is_trusted = bytes.fromhex(serial) in keys.read(1 << 20)
        except OSError:
            return
        # A key can also come from the firmware's own list, or be built in.
        if not is_trusted and (signer := fields.get("signer")):
            is_trusted = signer in files.read_text_or_empty(f"{root}/proc/keys")
        boot.module_key_is_trusted = is_trusted
