"""Environments and images, each kept as the few choices from which its bytes are made.

An environment has one of 40 package sets, its own patch versions of NumPy, protobuf and cuDNN, and
one of six layouts of paths. 30% set a library path when activated, and a third have add-ons.
"""

import hashlib
import random
from functools import cache
from typing import NamedTuple

from gpufleet_compat.described.facts import synthetic
from gpufleet_proto.facts_pb2 import Environment, Folder, Probe, SystemLibraries, VariableSource
from gpufleet_proto.rewriting import rewrite
from tests.support.snapshots import READ
from tests.support.varied_fleet.installs import (
    PATCHES,
    ROOT,
    SYSTEM,
    WINDOWS_ROOT,
    install,
    placed,
)

_FRAMEWORKS = [
    *(f"tensorflow[and-cuda]=={version}" for version in ("2.15.1", "2.17.1", "2.18.1", "2.19.0")),
    *(f"torch=={version}" for version in ("1.13.1", "2.0.1", "2.1.2", "2.2.2", "2.3.1", "2.4.1")),
    *(f"torch=={version}" for version in ("2.5.1", "2.6.0", "2.7.1", "2.8.0", "2.14.1")),
    *(f"jax[cuda12]=={version}" for version in ("0.4.30", "0.4.35", "0.5.3")),
    "tensorflow-cpu==2.17.1",
]
_SETS = [(package, python) for package in _FRAMEWORKS for python in ("3.10", "3.11")]
_SETS += [("tensorflow==2.10.1", python) for python in ("3.9", "3.10")]
_WINDOWS_SETS = [
    (package, "3.11")
    for package in ("torch==2.5.1+cu124", "torch==2.6.0+cu124", "tensorflow-cpu==2.17.1")
]
_USER, _NAME, _CHANGED = "userXXXX", "projectXXXXXX", 1_700_000_000
# Path, kind and manager.
_LAYOUTS = [
    (f"/home/{_USER}/venvs/{_NAME}", "venv", "pip"),
    (f"/home/{_USER}/projects/{_NAME}/.venv", "venv", "uv"),
    (f"/home/{_USER}/.virtualenvs/{_NAME}", "venv", "pip"),
    (f"/home/{_USER}/miniconda3/envs/{_NAME}", "conda", "conda"),
    (f"/data/{_USER}/work/2026/{_NAME}/env", "venv", "pip"),
    (f"/scratch/{_USER}/mambaforge/envs/{_NAME}", "conda", "mamba"),
]
_WINDOWS_LAYOUT = (f"C:/Users/{_USER}/venvs/{_NAME}", "venv", "pip")
_IMAGE_LAYOUT = ("/opt/venv", "venv", "pip")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"
_COMPAT_DRIVERS = {"11": "520.61.05", "12": "570.124.06", "13": "580.65.06"}
_DIGEST = "X" * 64


class Template(NamedTuple):
    package: str
    python: str
    addons: str
    layout: tuple[str, str, str]
    # "", "own" for the environment's lib, or the version of a toolkit under /opt.
    library_path: str = ""
    # Empty unless it is in an image.
    engine: str = ""


class Recipe(NamedTuple):
    template: Template
    user: str
    seed: int

    @property
    def is_image(self):
        return bool(self.template.engine)

    def serialised(self):
        """Return the Environment's bytes. What is filled in keeps its placeholder's length."""
        facts, seed = _serialised(self.template), self.seed
        changed = Environment(last_changed=_CHANGED + seed % 90_000_000)
        patches = [b".%d" % (10 + (seed >> shift) % 90) for shift in (20, 28, 36)]
        for old, new in (
            (_USER.encode(), self.user.encode()),
            (_NAME.encode(), b"project%06d" % (seed % 10**6)),
            *zip((f".{mark}".encode() for mark in PATCHES), patches, strict=True),
            (Environment(last_changed=_CHANGED).SerializeToString(), changed.SerializeToString()),
        ):
            facts = facts.replace(old, new)
        if self.is_image:
            facts = facts.replace(_DIGEST.encode(), hashlib.sha256(facts).hexdigest().encode())
        return facts


def new_environment(rng, user, os="linux"):
    if os == "windows":
        template = Template(*rng.choice(_WINDOWS_SETS), "", _WINDOWS_LAYOUT)
    else:
        library_path = rng.choices(["", "own", "11.8", "12.4"], [70, 15, 7, 8])[0]
        template = Template(*rng.choice(_SETS), _addons(rng), rng.choice(_LAYOUTS), library_path)
    return Recipe(template, user, rng.getrandbits(48))


def new_image(rng, user):
    engine = rng.choice(["docker", "docker", "podman", "apptainer"])
    template = Template(*rng.choice(_SETS), _addons(rng), _IMAGE_LAYOUT, engine=engine)
    return Recipe(template, user, rng.getrandbits(48))


@cache
def published_images():
    """Return the images that many hosts pull."""
    rng = random.Random("images")
    images = (new_image(rng, "user0000") for _ in range(12))
    return [image._replace(template=image.template._replace(engine="docker")) for image in images]


def toolkit(path, version):
    """Return the two folders of a CUDA toolkit: its libraries, and its compiler."""
    libraries = placed(synthetic.toolkit_libraries(version, "linux", ""), f"{path}/lib64")
    parts = [
        {"name": "ptxas", "path": f"{path}/bin/ptxas", "version": version},
        {"name": "libdevice", "path": f"{path}/nvvm/libdevice/libdevice.10.bc"},
    ]
    return [
        Folder(path=f"{path}/lib64", probe=READ, libraries=libraries),
        Folder(path=path, probe=READ, compiler_parts=parts),
    ]


def system_libraries(glibc, cuda=""):
    """Return a Linux system without a driver, with that toolkit in its loader's cache."""
    system = SystemLibraries(probe=READ, glibc_version=glibc, default_folders=[SYSTEM, "/usr/lib"])
    if cuda:
        path = f"/usr/local/cuda-{cuda}"
        system.toolkits.add(path=path, version=cuda)
        system.folders.extend([*toolkit(path, cuda), toolkit("/usr/local/cuda", cuda)[1]])
        system.cache.extend(system.folders[0].libraries)
    return system


def _addons(rng):
    return rng.choices(["", "common", "kernels", "stale"], [66, 22, 10, 2])[0]


@cache
def _serialised(template):
    path, kind, manager = template.layout
    os, root = ("windows", WINDOWS_ROOT) if path.startswith("C:") else ("linux", ROOT)
    built = Environment()
    built.CopyFrom(install(template.package, template.python, template.addons, os))
    rewrite(built, lambda _field, text: text.replace(root, path))
    built.MergeFrom(Environment(owner=_USER, kind=kind, manager=manager, last_changed=_CHANGED))
    if template.engine:
        _put_in_image(built, template.engine)
    elif os == "linux":
        _add_variables(built, template.library_path)
    return built.SerializeToString(deterministic=True)


def _add_variables(built, library_path):
    path = f"/home/{_USER}/.local/bin:{_PATH}"
    built.variable_sources.add(
        kind=VariableSource.LOGIN, origin=f"/home/{_USER}/.bashrc", variables={"PATH": path}
    )
    variables = {"PATH": f"{built.path}/bin:{path}"}
    if library_path == "own":
        variables["LD_LIBRARY_PATH"] = built.folders.add(path=f"{built.path}/lib", probe=READ).path
    elif library_path:
        built.folders.extend(toolkit(f"/opt/cuda-{library_path}", library_path))
        variables["LD_LIBRARY_PATH"] = built.folders[-2].path
    built.variable_sources.add(
        kind=VariableSource.ACTIVATION, origin=f"{built.path}/bin/activate", variables=variables
    )


def _put_in_image(built, engine):
    image = built.image
    image.engine, image.architecture = engine, "x86_64"
    if engine == "apptainer":
        image.name = image.location = f"/home/{_USER}/images/{_NAME}.sif"
    else:
        image.name, image.digest = f"lab/{_NAME}:latest", f"sha256:{_DIGEST}"
        image.location = f"/home/{_USER}/.local/share/containers/storage"
    if engine == "docker":
        built.owner, image.location = "root", "/var/lib/docker"
    cuda = ".".join(built.sites[0].builds[0].cuda_version.split(".")[:2])
    image.system.CopyFrom(system_libraries("2.35", cuda))
    variables = {"PATH": f"{built.path}/bin:{_PATH}"}
    built.variable_sources.add(kind=VariableSource.LOGIN, origin="the image", variables=variables)
    image.cuda_compat.probe.state = Probe.READ if cuda else Probe.ABSENT
    if cuda:
        driver = _COMPAT_DRIVERS[cuda.partition(".")[0]]
        image.cuda_compat.path = f"/usr/local/cuda/compat/libcuda.so.{driver}"
        image.cuda_compat.driver_version = driver
        brands = [
            f"brand={brand},driver>={branch},driver<{branch + 1}"
            for branch in (470, 535)
            for brand in ("tesla", "unknown", "nvidia", "nvidiartx", "geforce", "quadro")
        ]
        image.variables["NVIDIA_REQUIRE_CUDA"] = " ".join([f"cuda>={cuda}", *brands])
        image.variables["NVIDIA_VISIBLE_DEVICES"] = "all"
        image.variables["NVIDIA_DRIVER_CAPABILITIES"] = "compute,utility"
