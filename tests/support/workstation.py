"""A workstation of a test's own: a home, a host root, a stand-in driver, and the real command."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.programs import require
from tests.support.trees import write, write_all
from tools.stand_in import StandInDriver

GPUFLEET = str(Path(sys.executable).with_name("gpufleet"))


class Workstation:
    def __init__(self, folder):
        self.folder = folder
        self.home, self.root = folder / "home", folder / "root"
        self.home.mkdir(parents=True)
        write(self.root / "proc/cpuinfo", "model name\t: A CPU\nflags\t\t: sse4_2 avx avx2 fma\n")
        self.driver = StandInDriver(folder / "driver")
        self.program = GPUFLEET
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "XDG_DATA_HOME": str(folder / "data"),
            "LD_LIBRARY_PATH": str(self.driver.folder),
            "GPUFLEET_HOST_ROOT": str(self.root),
            # So that the settings of the machine that runs the tests stay out.
            "GPUFLEET_CONFIG": str(write(folder / "gpufleet.toml")),
        }

    def install_driver(self, *arguments, **keywords):
        require("gcc")
        self.driver.install(*arguments, **keywords)
        return self

    def add_pci_card(self, address="0000:01:00.0", device=0x2503, bound_to=None, kind="0x030000"):
        folder = self.root / "sys/bus/pci/devices" / address
        write_all(
            folder, {"vendor": "0x10de\n", "class": f"{kind}\n", "device": f"{device:#06x}\n"}
        )
        (folder / "driver").unlink(missing_ok=True)
        if bound_to:
            (folder / "driver").symlink_to(f"../../../bus/pci/drivers/{bound_to}")

    def load_module(self, version, flavour="x86_64 Kernel Module"):
        banner = f"NVRM version: NVIDIA UNIX {flavour}  {version}  Tue Jun  4 2024\n"
        write(self.root / "proc/driver/nvidia/version", banner)

    def run(self, *arguments, input=None, timeout=120, **variables):
        return subprocess.run(
            [self.program, *map(str, arguments)],
            env=self.variables | {name: str(value) for name, value in variables.items()},
            input=input,
            stdin=None if input is not None else subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def json(self, *arguments, **keywords):
        done = self.run(*arguments, "--json", **keywords)
        assert done.returncode in (0, 1, 4), done.stderr
        return json.loads(done.stdout)

    def verdicts(self, *paths, library_path=None, **variables):
        if library_path:
            variables["LD_LIBRARY_PATH"] = f"{library_path}:{self.driver.folder}"
        return self.json("check", *(paths or [self.home]), **variables)["verdicts"]

    def verdict(self, *paths, **variables):
        (verdict,) = self.verdicts(*paths, **variables)
        return verdict

    def apply_fix(self, verdict):
        commands = dict.fromkeys(line for fix in verdict["findings"] for line in fix["commands"])
        assert commands
        subprocess.run(
            ["bash", "-ec", "\n".join(commands)], env=self.variables, cwd=self.folder, check=True
        )


def outcome(verdict):
    """Return the status and causes, such as "broken cuda-missing cudnn-missing"."""
    return " ".join([verdict["status"], *(finding["cause"] for finding in verdict["findings"])])


def assert_one_line_error(done, status, *words):
    assert (done.returncode, done.stderr.count("\n")) == (status, 1), done.stderr
    for word in words:
        assert word in done.stderr
