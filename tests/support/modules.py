"""The real Lmod and Tcl Environment Modules."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

from tests.support.programs import missing, require
from tests.support.trees import write
from tests.support.wine import cached

LMOD = Path("/usr/share/lmod/lmod")


def _unpack(folder):
    """Debian's two packages conflict, so this one is only unpacked."""
    folder.mkdir(parents=True, exist_ok=True)
    download = [require("apt-get"), "download", "environment-modules"]
    if subprocess.run(download, cwd=folder, capture_output=True).returncode:
        missing("Debian's environment-modules")
    subprocess.run(["dpkg", "-x", next(folder.glob("*.deb")), folder], check=True)


@cache
def _tcl_home():
    require("tclsh")
    root = cached("environment-modules", "1", _unpack)
    (program,) = root.glob("usr/lib/*/modulecmd.tcl")
    script = root / "usr/share/modules/init/bash"
    code = re.sub(r"'[^']*/modulecmd.tcl'", f"'{program}'", script.read_text())
    if code != script.read_text():
        write(script.with_name(new := f"bash.{os.getpid()}"), code)
        script.with_name(new).replace(script)
    return root / "usr/share/modules"


def set_up(tool):
    """Return the line that defines `module` in bash."""
    if tool == "lmod" and not LMOD.exists():
        missing("Lmod")
    return f". {LMOD if tool == 'lmod' else _tcl_home()}/init/bash\n"


def really_run(script, home):
    """Return the variables that bash has after a script."""
    done = subprocess.run(
        [require("bash"), "--norc", "-c", f"{{ . {script}; }} >/dev/null; env -0"],
        env={"HOME": str(home), "PATH": "/usr/bin:/bin", "LMOD_IGNORE_CACHE": "1"},
        cwd=home,
        capture_output=True,
        text=True,
    )
    return dict(entry.partition("=")[::2] for entry in done.stdout.split("\0") if entry)
