"""A Windows machine of a test's own: a real Windows CPython in a Wine prefix.

The interpreter and a booted prefix are made once and cached. Each machine hard-links their
programs, so replace such a file rather than write into it.
"""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path, PureWindowsPath

from uv import find_uv_bin

from tests.support.programs import require
from tools.stand_in import MINGW, WindowsStandInDriver

CHECKOUT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "gpufleet-tests"
PYTHON_VERSION = "3.11"
INSTALLED_AT = r"C:\Program Files\gpufleet"
_SOURCE_FOLDERS = ("agent", "api", "cli", "common", "compat", "proto", "server")
_TEST_TOOLS = ("pytest", "hypothesis")
_PROGRAMS = {".acm", ".ax", ".cpl", ".dll", ".drv", ".exe", ".ocx", ".py", ".pyd", ".sys", ".tlb"}

# Wine 8 lacks this library, which everything built with Rust asks for.
_RANDOM_NUMBERS = """#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
BOOL WINAPI ProcessPrng(PBYTE to, SIZE_T size) { return SystemFunction036(to, (ULONG)size); }
"""


class Prefix:
    def __init__(self, folder):
        self.folder = folder
        self.drive = folder / "drive_c"
        self.system32 = self.drive / "windows/system32"
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "USER": "user01",
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(folder),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
        }

    def path(self, windows_path):
        """Return the Linux path of a path on C:."""
        return self.drive.joinpath(*PureWindowsPath(windows_path).parts[1:])

    def windows_path(self, path):
        if path.is_relative_to(self.drive):
            return str(PureWindowsPath("C:/", path.relative_to(self.drive)))
        return str(PureWindowsPath("Z:/", path.absolute().relative_to("/")))

    def start(self, *command, stdin=subprocess.DEVNULL, cwd=None, **variables):
        """Start a Windows program, converting each Path to its Windows form.

        Output goes to pipes, since Python under Wine cannot start with a plain file there.
        """

        def to_windows(value):
            return self.windows_path(value) if isinstance(value, Path) else str(value)

        return subprocess.Popen(
            [_wine(), *map(to_windows, command)],
            env=self.variables | {name: to_windows(value) for name, value in variables.items()},
            cwd=cwd or self.drive,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )

    def execute(self, *command, input="", timeout=180, check=False, **keywords):
        """Run any Windows program, such as `reg` or `sc`."""
        with self.start(*command, stdin=subprocess.PIPE, **keywords) as process:
            try:
                output = process.communicate(input, timeout)
            finally:
                process.kill()
        assert not (check and process.returncode), "".join(output)
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def boot(self, *flags):
        self._quietly(require("wineserver"), "-p")
        # Windows' own services inherit the output, and would hold a pipe open for good.
        self._quietly(_wine(), "wineboot", *flags)

    def close(self):
        """End this prefix's processes, and no others. The registry is saved."""
        self._quietly(require("wineserver"), "-k")
        self._quietly(require("wineserver"), "-w")

    def _quietly(self, *command):
        nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=self.variables, timeout=600, **nowhere)


class WindowsMachine(Prefix):
    """A booted prefix with the working tree installed and no driver. The caller closes it."""

    def __init__(self, folder):
        super().__init__(folder)
        clone(_first_boot(), folder)
        self.python_folder = self.path(INSTALLED_AT)
        clone(windows_python(), self.python_folder)
        self.python_exe = self.python_folder / "python.exe"
        # Copied, since the service refuses a checkout that lies under a folder such as /tmp.
        for name in _SOURCE_FOLDERS:
            package = "gpufleet" if name == "api" else f"gpufleet_{name}"
            site = self.python_folder / "Lib/site-packages"
            shutil.copytree(CHECKOUT / name / package, site / package)
        self.driver = WindowsStandInDriver(self.system32)
        self.variables["PYTHONIOENCODING"] = "utf-8"
        self.boot()

    def install_driver(self, *arguments, **keywords):
        self.driver.install(*arguments, **keywords)
        return self

    def python(self, *arguments, **keywords):
        return self.execute(self.python_exe, *arguments, **keywords)

    def run(self, *arguments, **keywords):
        return self.python("-m", "gpufleet_cli", *arguments, **keywords)

    def json(self, *arguments, **keywords):
        done = self.run(*arguments, "--json", **keywords)
        assert done.returncode in (0, 1) and done.stdout, done.stderr  # noqa: PT018
        return json.loads(done.stdout)

    def set_registry(self, key, name, value, kind="REG_SZ"):
        self.execute("reg", "add", key, "/v", name, "/t", kind, "/d", value, "/f", check=True)

    def set_machine_variable(self, name, value):
        key = r"HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Environment"
        self.set_registry(key, name, value, "REG_EXPAND_SZ")


def cached(name, recipe, make):
    """Return a folder that `make` fills once for each recipe, even under concurrent runs."""
    folder = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            unfinished = folder.with_name(f"{folder.name}.unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            make(unfinished)
            unfinished.rename(folder)
    return folder


def uv(*arguments, input=None):
    command = [find_uv_bin(), "--quiet", *map(str, arguments)]
    return subprocess.run(
        command, input=input, cwd=CHECKOUT, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def create_conda_environment(folder, python, requirements, *pip_flags):
    """Install conda-forge's Python for Windows, with these requirements from PyPI."""
    create = [require("micromamba"), "create", "-y", "-q", "-p", folder, "-c", "conda-forge"]
    wanted = ["--always-copy", "--platform", "win-64", f"python={python}"]
    # A home of its own, or micromamba would list this among the user's environments.
    home = {"HOME": str(CACHE / "micromamba"), "MAMBA_ROOT_PREFIX": str(CACHE / "micromamba")}
    subprocess.run([*create, *wanted], check=True, env=os.environ | home)
    # Laid out for Linux, and `lib` is `Lib` to Windows.
    for leftover in ("lib", "bin"):
        shutil.rmtree(folder / leftover, ignore_errors=True)
    platform = ("--python-platform", "windows", "--python-version", python)
    target = ("--target", folder / "Lib/site-packages", "--python", sys.executable)
    flags = (*platform, *target, "--link-mode=copy", *pip_flags)
    uv("pip", "install", *flags, "-r", "-", input=requirements)
    # These packages are writable by all, and Wine shows modes as access lists.
    subprocess.run(["chmod", "-R", "go-w", folder], check=True)


@cache
def windows_python():
    """Return a Windows Python with the plain install's locked dependencies, and pytest."""
    export = ("export", "--frozen", "--no-dev", "--no-emit-project", "--no-hashes")
    locked = uv(*export, "--no-header", "--no-annotate")
    requirements = "\n".join([locked, *_TEST_TOOLS])

    def make(folder):
        create_conda_environment(folder, PYTHON_VERSION, requirements)
        shutil.rmtree(folder / "conda-meta")
        # Bytecode is the same on every system. Without it, each machine would compile its own.
        compile_all = [sys.executable, "-m", "compileall", "-qq", "-j0", folder / "Lib"]
        subprocess.run(compile_all, check=False, stderr=subprocess.DEVNULL)

    return cached("windows-python", PYTHON_VERSION + requirements, make)


@cache
def _wine():
    # Debian's `wine` is a script that complains on standard error of the missing 32-bit half.
    return shutil.which("wine64", path="/usr/lib/wine") or require("wine")


@cache
def _first_boot():
    def make(folder):
        folder.mkdir()
        prefix = Prefix(folder)
        try:
            prefix.boot("--init")
            prefix.execute("winecfg", "-v", "win10", check=True)
        finally:
            prefix.close()
        library = ["-shared", "-o", prefix.system32 / "bcryptprimitives.dll"]
        compiler = [require(MINGW), *library, "-xc", "-", "-ladvapi32"]
        subprocess.run(compiler, input=_RANDOM_NUMBERS, text=True, check=True)

    version = subprocess.run([_wine(), "--version"], capture_output=True, text=True).stdout
    return cached("wine-prefix", version + _RANDOM_NUMBERS, make)


def clone(source, target):
    def link_or_copy(file, to):
        try:
            if os.path.splitext(file)[1] in _PROGRAMS or file.endswith(".pyc"):
                return os.link(file, to)
        except OSError:
            pass  # Another file system.
        return shutil.copy2(file, to)

    shutil.copytree(source, target, symlinks=True, copy_function=link_or_copy, dirs_exist_ok=True)
