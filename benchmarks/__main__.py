"""Prints each figure beside its peer or target. It needs root, CI's programs and node-exporter."""

import argparse
import importlib
import inspect
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path
from types import ModuleType

_MODULES = {
    "check": "check",
    "run": "run",
    "addons": "addons",
    "scan": "scan",
    "idle": "idle",
    "many-environments": "many_environments",
    "images": "images",
    "capacity": "fleet.capacity",
    "burst": "fleet.burst",
    "real-lab": "fleet.real_lab",
    "gpu-hours": "fleet.gpu_hours",
    "history": "fleet.history",
    "agent-soak": "agent_soak",
    "server-soak": "fleet.soak",
    "alert": "alert_latency",
    "explain": "explain",
    "elf": "elf",
}
_OUTCOMES = {True: "met", False: "MISSED", None: ""}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(_MODULES)}")
    parser.add_argument("--quick", action="store_true", help="small and short: to try it out")
    parser.add_argument("--work", type=Path, help="build here, and reuse the homes and fleets here")
    parser.add_argument("--sizes", type=_sizes, help="numbers of hosts, such as 100,1000")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="only this one")
    parser.add_argument("--skip", action="append", metavar="PART", help="a part of capacity")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in _MODULES]:
        parser.error(f"there is no benchmark {unknown[0]}. There are: {', '.join(_MODULES)}")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        importlib.import_module("pytest")
        modules = {
            name: importlib.import_module(f"benchmarks.{_MODULES[name]}")
            for name in options.names or _MODULES
        }
    except ModuleNotFoundError as error:
        parser.error(
            f"{error.name} is missing. Install the tests' packages: python3 run-tests --version"
        )
    is_missed = False
    with tempfile.TemporaryDirectory(prefix="gpufleet-benchmarks-") as scratch:
        work = (options.work or Path(scratch)).resolve()
        # Scans run as the environments' owners, who must be able to enter it.
        work.mkdir(parents=True, exist_ok=True)
        work.chmod(0o755)
        for name in modules:
            print(f"\n{name} (load average {os.getloadavg()[0]:.1f})", flush=True)
            started = time.monotonic()
            is_missed |= not _meets_its_targets(modules[name], work, options)
            print(f"  ({time.monotonic() - started:.0f} s)", flush=True)
    return int(is_missed)


def _sizes(text: str) -> list[int]:
    return sorted(map(int, text.split(",")))


def _meets_its_targets(module: ModuleType, work: Path, options: argparse.Namespace) -> bool:
    import pytest

    taken = list(inspect.signature(module.measure).parameters)[2:]
    chosen = {name: value for name in taken if (value := getattr(options, name))}
    outcomes = []
    try:
        for what, ours, peer, target, met in module.measure(work, options.quick, **chosen):
            aim = target and f"target {target}: {_OUTCOMES[met]}"
            print(f"  {what}: {' | '.join(filter(None, [ours, peer, aim]))}", flush=True)
            outcomes.append(met)
    except (pytest.skip.Exception, pytest.fail.Exception) as reason:
        # The tests' helpers raise these when a program, or root, is missing.
        print(f"  not run: {reason}", flush=True)
        return False
    except Exception:
        traceback.print_exc()
        return False
    return False not in outcomes


if __name__ == "__main__":
    sys.exit(main())
