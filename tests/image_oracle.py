"""python -m tests.image_oracle VENV CODE"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import click

from tests.support.cdi import install_toolkit, spec_for
from tests.support.images import ENROOT, DockerStore, Podman, sif, squash
from tests.support.programs import require
from tests.support.trees import write
from tests.support.workstation import Workstation, outcome

KINDS = ("docker", "podman", "sif", "squashfs", "unpacked", "running")
_SYSTEM_LIBRARIES = re.compile(
    r"(/\S+/(?:ld-linux\S+|lib(?:c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|z|bz2|lzma|ffi|ssl|crypto"
    r"|uuid|sqlite3|expat|crypt|gomp)\.so\.[\d.]+))$",
    re.MULTILINE,
)
_ELSEWHERE = "/opt/elsewhere"
# cuDNN opens its parts only when it is first used, and aborts if it cannot. An import hides that.
_USE_CUDNN = """
import ctypes
for path in {line.split()[-1] for line in open("/proc/self/maps") if "/libcudnn.so" in line}:
    for part in ("OpsInfer", "CnnInfer", "Graph", "Ops", "Cnn"):
        assert not getattr(ctypes.CDLL(path), f"cudnn{part}VersionCheck", int)(), part
"""


@click.command()
@click.argument("venv", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("code")
@click.option("--move", default="libstdc++.so.6", help="A library that CODE cannot do without.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS), default=KINDS)
@click.option("--scratch", type=click.Path(exists=True), help="On the file system of VENV.")
def main(venv: Path, code: str, move: str, kinds: Sequence[str], scratch: str | None) -> None:
    """Put a real environment into each kind of root, and compare verdicts with running CODE there.

    Each root is tried as it is, with a library moved off the loader's path, and with the image's
    LD_LIBRARY_PATH naming it again. If CODE loads cuDNN, that then opens its parts, as a
    convolution would. It needs root, and exits with 1 on any disagreement.
    """
    agreements = []
    with tempfile.TemporaryDirectory(prefix="image-oracle-", dir=scratch) as folder:
        station = Workstation(Path(folder)).install_driver()
        install_toolkit(station.root)
        _write_cdi_spec(station)
        tree = real_root(venv, Path(folder, "node_modules/tree"))
        for case in ("as built", "moved", "moved and named"):
            if case == "moved":
                (tree / _ELSEWHERE[1:]).mkdir()
                for path in list(tree.rglob(move)):
                    path.rename(tree / _ELSEWHERE[1:] / move)
            variables = {"LD_LIBRARY_PATH": _ELSEWHERE} if case == "moved and named" else {}
            for kind in kinds:
                with _built(kind, tree, station, variables) as (subject, root):
                    outcomes = sorted(set(map(outcome, station.verdicts(subject))))
                    command = _inside(root, station, variables, code + _USE_CUDNN)
                    ran = subprocess.run(command, capture_output=True, text=True)
                statuses = {text.split()[0] for text in outcomes}
                agreements.append(statuses == {"broken" if ran.returncode else "ok"})
                real = ran.stderr.strip().splitlines()[-1][:90] if ran.returncode else "works"
                mark = "" if agreements[-1] else " DISAGREES"
                print(f"| {case} | {kind} | {real} | {'; '.join(outcomes)}{mark} |", flush=True)
    print(f"\n{sum(agreements)} of {len(agreements)} agree.")
    sys.exit(not all(agreements))


def real_root(venv: Path, tree: Path) -> Path:
    """Make a root with the venv in /opt/venv, its Python, and the system's libraries they need."""
    base = Path(os.path.realpath(venv / "bin/python")).parents[1]
    (site,) = venv.glob("lib/python*/site-packages")
    _link(venv, tree / "opt/venv")
    wanted = [base / "bin" / site.parent.name, base / "lib" / site.parent.name]
    for path in [*wanted, *base.glob("lib/libpython*.so*")]:
        _link(path, tree / path.relative_to("/"))
    shutil.rmtree(tree / wanted[1].relative_to("/") / "site-packages", ignore_errors=True)
    (tree / "opt/venv/bin/python").unlink()
    (tree / "opt/venv/bin/python").symlink_to(wanted[0])
    cache = subprocess.check_output([require("ldconfig"), "-p"], text=True)
    for path in map(Path, _SYSTEM_LIBRARIES.findall(cache)):
        write(tree / path.relative_to("/"), path.read_bytes()).chmod(0o755)
    write(tree / "etc/debian_version", "12\n")
    for name in ("proc", "dev", "tmp", "usr"):
        (tree / name).mkdir(exist_ok=True)
    for loader in Path("/lib64").glob("ld-linux*"):
        write(tree / loader.relative_to("/"), loader.read_bytes()).chmod(0o755)
    return tree


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["cp", "-al", source, target], capture_output=True).returncode:
        subprocess.run(["cp", "-aT", "--remove-destination", source, target], check=True)


def _write_cdi_spec(station: Workstation) -> None:
    spec = spec_for("0")
    del spec["containerEdits"]["mounts"]
    write(station.root / "etc/cdi/nvidia.json", json.dumps(spec))


@contextmanager
def _built(
    kind: str, tree: Path, station: Workstation, variables: Mapping[str, str]
) -> Iterator[tuple[Path, Path]]:
    """Yield the path to check, and the root to run in."""
    place, settings = station.home / "images", [f"{n}={v}" for n, v in variables.items()]
    place.mkdir()
    try:
        if kind == "podman":
            with closing(Podman(place / "store")) as podman:
                podman.load("localhost/real:1", tree, variables=settings)
                yield place, Path(podman.container_root("real:1"))
        elif kind == "running":
            command = _inside(tree, station, variables, "print(flush=True); input()")
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
                assert job.stdout
                job.stdout.readline()
                # Searches skip the folder, so only the process shows it.
                yield station.folder, tree
                job.communicate(b"\n")
        else:
            _at_rest(kind, tree, place, settings)
            yield place, tree
    finally:
        shutil.rmtree(place)


def _at_rest(kind: str, tree: Path, place: Path, settings: list[str]) -> None:
    if kind == "docker":
        DockerStore(place / "docker").add("real:1", tree, variables=settings)
    elif kind == "sif":
        write(tree / ".singularity.d/env/10-image.sh", "".join(f"export {s}\n" for s in settings))
        sif(tree, place / "real.sif", "-Xcompression-level", "1")
        shutil.rmtree(tree / ".singularity.d")
    else:
        write(tree / "etc/environment", "\n".join(settings))
        if kind == "squashfs":
            squash(tree, place / "real.sqsh", *ENROOT, "-noF")
        else:
            _link(tree, place / "enroot/real")
        (tree / "etc/environment").unlink()


def _inside(root: Path, station: Workstation, variables: Mapping[str, str], code: str) -> list[str]:
    """Return the command that runs the code in the root, with the driver and no network."""
    driver = str(station.driver.folder)
    library_path = ":".join([*variables.values(), driver])
    mounts = 'for m in /proc /dev "$1"; do mkdir -p "$0$m"; mount --rbind "$m" "$0$m"; done'
    start = f'exec env -i HOME=/tmp LD_LIBRARY_PATH="$2" {require("chroot")} "$0"'
    script = f'{mounts}; {start} /opt/venv/bin/python -Bc "$3"'
    unshare = [require("unshare"), "--mount", "--net"]
    return [*unshare, "sh", "-ec", script, str(root), driver, library_path, code]


if __name__ == "__main__":
    main()
