"""Puts the hook into apt's settings, in a way that fails open."""

import re
import shlex
import sys
from pathlib import Path

from gpufleet_cli.trusted_paths import require_only_root_can_change
from gpufleet_proto.errors import InputError

# Any other status, such as that of a crash, a time-out or a missing file, lets apt go on.
# Hooks that are already installed test for this number, so it cannot change.
REFUSAL = 4
UNFINISHED = "gpufleet: the check did not finish, so apt goes on unchecked."

_SETTINGS = "apt.conf.d/80gpufleet"
_SCRIPT = "gpufleet-hook"


def install(apt_dir: Path, *, refuse: bool, seconds: float) -> None:
    apt_dir = apt_dir.absolute()
    has_plain_name = re.fullmatch(r"[\w./+-]+", str(apt_dir), re.ASCII)
    if not (apt_dir / _SETTINGS).parent.is_dir() or not has_plain_name:
        raise InputError(
            f"{apt_dir} has no apt.conf.d, or has odd characters in its name. Give --apt-dir."
        )
    require_only_root_can_change()
    script = apt_dir / _SCRIPT
    # --preserve-status, because the hook exits with 0 once it has reported its own timeout.
    timeout = ["timeout", "--preserve-status", "-k", "2", f"{seconds:g}"]
    run = [*timeout, sys.executable, "-I", "-m", "gpufleet_cli", "apt-hook", "run"]
    if refuse:
        run.append("--refuse")
    script.write_text(f"#!/bin/sh\nexec {shlex.join(run)} >&2\n")
    script.chmod(0o755)
    hook = (
        f"{script} ; status=$? ; cat >/dev/null ; "
        f"case $status in 0) ;; {REFUSAL}) false ;; *) echo '{UNFINISHED}' >&2 ;; esac"
    )
    # apt looks the protocol's version up by the command's first word.
    (apt_dir / _SETTINGS).write_text(
        "// Remove this with: gpufleet apt-hook uninstall\n"
        f'DPkg::Pre-Install-Pkgs {{ "{hook}"; }};\n'
        f'DPkg::Tools::Options::{script}::Version "3";\n'
    )


def uninstall(apt_dir: Path) -> bool:
    present = [path for path in (apt_dir / _SETTINGS, apt_dir / _SCRIPT) if path.exists()]
    for path in present:
        path.unlink()
    return bool(present)
