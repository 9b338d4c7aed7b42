"""A scratch folder with one environment, its owner's home and a stand-in driver."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tools.oracle.case import Case, Install
from tools.oracle.comparison import Comparison
from tools.oracle.observation import Observation
from tools.oracle.probe_comparison import ProbeComparison
from tools.stand_in import StandInDriver

AnyComparison = Comparison | ProbeComparison

_OBSERVE = Path(__file__).with_name("observe.py.txt")
_GPUFLEET = shlex.join([sys.executable, "-m", "gpufleet_cli"])
_MAX_CACHE_BYTES = 13 << 30
_STEP_SECONDS = 1800
# What an installer needs to reach its index. Nothing else of the caller's gets in.
_INHERITED = ("PIP_", "UV_", "SSL_", "CURL_CA", "REQUESTS_CA", "HTTP", "http", "NO_PROXY", "no_")
# The shell functions that cases use.
_PRELUDE = """
conda() { micromamba "$1" -y -p "$ENV" --override-channels -c conda-forge "${@:2}"; }
pip() { uv pip install -q --python "$ENV/bin/python" "$@"; }
venv() {
    local base="$SCRATCH/python$1"
    [ -d "$base" ] || ENV="$base" conda create "python=$1"
    uv venv -q --python "$base/bin/python" "$ENV"
}
on_activation() {
    mkdir -p "$ENV/etc/conda/activate.d"
    printf '%s\\n' "$@" >> "$ENV/etc/conda/activate.d/env_vars.sh"
}
SITE=$(echo "$ENV"/lib/python?.[0-9]*/site-packages | awk '{print $1}')
"""
_ACTIVATE = """
if [ -d "$ENV/conda-meta" ]; then
    eval "$(micromamba shell hook -s bash)" && micromamba activate "$ENV"
else
    . "$ENV/bin/activate"
fi
"""
_ADD_DRIVER = 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$SCRATCH/driver"'
_OBSERVING = {
    "TF_CPP_VMODULE": "dso_loader=1",
    "TF_CPP_MIN_LOG_LEVEL": "0",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


class StepError(Exception):
    pass


class Bench:
    def __init__(self, scratch: Path, uv_cache: Path | None) -> None:
        self.scratch = scratch.resolve()
        self.prefix, self.home = self.scratch / "env", self.scratch / "home"
        self.pristine, self.cache = self.scratch / "pristine", self.scratch / "cache"
        tools = self.scratch / "tools"
        tools.mkdir(parents=True, exist_ok=True)
        for name in ("uv", "micromamba"):
            beside_python = os.path.dirname(sys.executable)
            if not (program := shutil.which(name, path=beside_python) or shutil.which(name)):
                raise StepError(f"{name} is not on PATH.")
            (tools / name).unlink(missing_ok=True)
            (tools / name).symlink_to(program)
        self.variables = {n: v for n, v in os.environ.items() if n.startswith(_INHERITED)} | {
            "PATH": f"{tools}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "SCRATCH": str(self.scratch),
            "ENV": str(self.prefix),
            "UV_CACHE_DIR": str(uv_cache or self.cache / "uv"),
            "PIP_NO_CACHE_DIR": "1",
            "MAMBA_ROOT_PREFIX": str(self.cache / "mamba"),
            "PYTHONPYCACHEPREFIX": str(self.scratch / "bytecode"),
            "TMPDIR": str(self.home),
            # conda's solver would otherwise refuse GPU builds on a machine with no driver.
            "CONDA_OVERRIDE_CUDA": "12.9",
            # Both frameworks would otherwise ask a cloud's metadata server where they are.
            "NO_GCE_CHECK": "true",
            "TPU_SKIP_MDS_QUERY": "1",
        }

    def install(self, install: Install) -> None:
        self._clear(self.pristine, self.scratch / "bytecode")
        self._start_afresh()
        if _size(self.cache) > _MAX_CACHE_BYTES:
            self._clear(self.cache)
        self.run(f"{_PRELUDE}\n{install.script}")
        self.prefix.rename(self.pristine)

    def prepare(self, case: Case) -> None:
        """Set up a case from a fresh copy of the install, at the path that it was made for."""
        self._start_afresh()
        subprocess.run(["cp", "-al", self.pristine, self.prefix], check=True)
        # Installers replace files, but these are appended to, which a hard link would pass on.
        for name in ("bin/activate", "conda-meta/history"):
            if (self.prefix / name).exists():
                (self.prefix / name).unlink()
                shutil.copy(self.pristine / name, self.prefix / name)
        driver = StandInDriver(self.scratch / "driver")
        driver.install(case.driver, [case.card])
        # A real driver has this name too, and some releases of cuDNN 8 ask for it.
        (driver.folder / "libcuda.so").unlink(missing_ok=True)
        (driver.folder / "libcuda.so").symlink_to("libcuda.so.1")
        self.run(f"{_PRELUDE}\n{case.script}")

    def compare(self, install: Install, case: Case) -> AnyComparison:
        check = self._bash(f'{case.login}\n{_ADD_DRIVER}\n{_GPUFLEET} check "$ENV" --json')
        if check.returncode not in (0, 1, 4) or not check.stdout:
            raise StepError(f"gpufleet check failed: {check.stderr}")
        verdicts = json.loads(check.stdout)["verdicts"]
        verdicts = [verdict for verdict in verdicts if verdict["environment"] == str(self.prefix)]
        if case.probe and verdicts:
            done = self._offline(case, "python", "-c", case.probe)
            return ProbeComparison(case, verdicts, not done.returncode, done.stdout + done.stderr)
        verdicts = [verdict for verdict in verdicts if verdict["framework"] == install.framework]
        if len(verdicts) != 1:
            raise StepError(f"gpufleet check gave {len(verdicts)} verdicts on it.")
        return Comparison(verdicts[0], self._observe(install, case))

    def fix(self, case: Case) -> None:
        self.run(f'{case.login}\n{_ADD_DRIVER}\n{_GPUFLEET} fix "$ENV" --yes')

    def run(self, script: str) -> None:
        done = self._bash(f"set -e\n{script}")
        if done.returncode:
            raise StepError(f"A command failed: {(done.stdout + done.stderr)[-2000:]}")

    def _observe(self, install: Install, case: Case) -> Observation:
        answer = self.scratch / "answer.json"
        answer.unlink(missing_ok=True)
        settings = [f"{name}={value}" for name, value in _OBSERVING.items()]
        observe = ["python", str(_OBSERVE), install.framework, str(answer)]
        done = self._offline(case, "env", *settings, *observe)
        if not answer.exists():
            raise StepError(f"Its Python did not start: {done.stderr}")
        return Observation(done.stdout + done.stderr, **json.loads(answer.read_text()))

    def _offline(self, case: Case, *command: str) -> subprocess.CompletedProcess[str]:
        """Run a command in the activated environment. Some projects go online when imported."""
        offline = shlex.join(["unshare", "--map-root-user", "--net", *command])
        return self._bash("\n".join([case.login, _ACTIVATE, _ADD_DRIVER, offline]))

    def _bash(self, script: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                ["bash", "-c", script],
                env=self.variables,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_STEP_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise StepError(f"No result in {_STEP_SECONDS} s.") from None

    def _start_afresh(self) -> None:
        self._clear(self.prefix, self.home)
        self.home.mkdir()

    def _clear(self, *folders: Path) -> None:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def _size(folder: Path) -> int:
    used = subprocess.run(["du", "-sb", folder], capture_output=True, text=True).stdout
    return int(used.split()[0]) if used else 0
