"""What the agent reports of images in stores, files and folders, and when it reads them."""

import json
import os
import platform
import shutil
import subprocess

import pytest

from gpufleet_agent.libraries.native.linux import default_folders
from gpufleet_agent.locators import image_places
from gpufleet_agent.scanning import image_reading
from gpufleet_proto.facts_pb2 import Probe
from tests.support.images import (
    ENROOT,
    DockerStore,
    Podman,
    Scan,
    frameworks,
    sif,
    squash,
    system_tree,
    torch_tree,
)
from tests.support.programs import require_root
from tests.support.trees import Env, elf, toolkit, write, write_all

LIBRARY_PATH = "/usr/local/cuda/lib64"


@pytest.fixture
def home(open_folder):
    (open_folder / "images").mkdir()
    return open_folder / "images"


@pytest.fixture
def tree(open_folder):
    return torch_tree(open_folder / "tree")


def library_path(environment):
    return environment.variable_sources[0].variables.get("LD_LIBRARY_PATH")


def test_every_kind_of_image_gives_the_same_facts_and_its_own_variables(home, tree, started):
    toolkit(tree / "usr/local/cuda-12.4", "12.4")
    (tree / "usr/local/cuda").symlink_to("/usr/local/cuda-12.4")
    variables = [f"LD_LIBRARY_PATH={LIBRARY_PATH}", "CUDA_VERSION=12.4.1", "NVIDIA_API_KEY=secret"]
    DockerStore(home / "docker").add("lab/a:1", tree, variables=variables)
    for driver in ("overlay", "vfs"):
        started(Podman(home / driver, driver)).load(
            f"localhost/{driver}:1", tree, variables=variables
        )
    write(tree / "etc/environment", "\n".join(variables))
    squash(tree, home / "a.sqsh", *ENROOT)
    shutil.copytree(tree, home / "enroot/a", symlinks=True)
    (tree / "etc/environment").unlink()
    script = "".join('export {0}="${{{0}:-"{1}"}}"\n'.format(*v.split("=")) for v in variables)
    write(tree / ".singularity.d/env/10-docker2singularity.sh", script)
    sif(tree, home / "a.sif")
    shutil.copytree(tree, home / "sandbox", symlinks=True)

    scan = Scan(home)
    snapshot, found = scan.snapshot, scan.by_name
    assert {name.removeprefix(f"{home}/"): e.image.engine for name, e in found.items()} == {
        "lab/a:1": "docker",
        **dict.fromkeys(["localhost/overlay:1", "localhost/vfs:1"], "podman"),
        **dict.fromkeys(["a.sqsh", "enroot/a"], "enroot"),
        **dict.fromkeys(["a.sif", "sandbox"], "apptainer"),
    }
    assert not snapshot.environments
    assert not snapshot.not_scanned
    assert b"secret" not in snapshot.SerializeToString()
    for environment in found.values():
        image = environment.image
        assert (environment.path, frameworks(environment)) == ("/opt/venv", {"torch": "2.5.1"})
        assert environment.sites == found["lab/a:1"].sites
        assert environment.folders == found["lab/a:1"].folders
        assert (library_path(environment), image.variables["CUDA_VERSION"]) == (
            LIBRARY_PATH,
            "12.4.1",
        )
        assert [found.path for found in image.system.toolkits] == ["/usr/local/cuda-12.4"]
        assert (image.architecture, image.system.glibc_version) == ("x86_64", "")


def test_an_images_glibc_and_cuda_compat_are_its_own(home, tree):
    libc = next(p for f in default_folders("") if os.path.exists(p := f"{f}/libc.so.6"))
    release = platform.libc_ver()[1].encode()
    with open(libc, "rb") as file:
        write(
            tree / "usr/lib/libc.so.6", file.read().replace(b"version " + release, b"version 2.17")
        )
    stated = json.dumps({"Format": 1, "CUDA Version": "12.8", "Driver": [535, 550], "Device": [1]})
    note = f".section .note.cuda.fwd_compatibility\n.long 19, {len(stated)}, 0\n"
    note += f'.asciz "NVIDIA Corporation"\n.align 4\n.ascii {json.dumps(stated)}\n.text'
    library = elf("libcuda.so.1", code=f"__asm__({json.dumps(note)});")
    write(tree / "usr/local/cuda/compat/libcuda.so.570.124.06", library)
    (environment,) = Scan(squash(tree, home / "a.sqsh")).by_name.values()
    compat = environment.image.cuda_compat
    assert environment.image.system.glibc_version == "2.17"
    assert (compat.driver_version, compat.cuda_version) == ("570.124.06", "12.8")
    assert compat.driver_branches == [535, 550]


def test_an_entrypoints_script_sets_variables_too(home, tree, started):
    write(tree / "start.sh", f'#!/bin/sh\nexport LD_LIBRARY_PATH={LIBRARY_PATH}\nexec "$@"\n')
    started(Podman(home / "store")).load("localhost/a:1", tree, entrypoint=["/start.sh"])
    assert library_path(Scan(home).by_name["localhost/a:1"]) == LIBRARY_PATH


def test_an_image_is_read_once_and_only_reported_with_a_gpu_package(home, tree, open_folder):
    docker, plain = DockerStore(home / "docker"), system_tree(open_folder / "plain")
    Env.venv(plain / "opt/venv").numpy()
    digest = docker.add("b:1", tree)
    docker.add("plain:1", plain)
    file = squash(tree, home / "a.sqsh")
    scan = Scan(home)
    assert scan.by_name.keys() == {"b:1", str(file)}
    assert scan.again().asked == []

    docker.tag("a:1", digest)
    assert scan.again().asked == [str(docker.store)]
    assert scan.by_name["b:1"].image.other_names == ["a:1"]
    restarted = Scan(home, memory=scan.memory)
    assert not {"b:1", "plain:1"} & {*restarted.asked}
    assert restarted.by_name == scan.by_name

    newer = torch_tree(open_folder / "newer", "2.6.0")
    docker.add("b:1", newer)
    docker.tag("a:1", None)
    squash(newer, file)
    assert [frameworks(e) for e in restarted.again().by_name.values()] == [{"torch": "2.6.0"}] * 2
    file.unlink()
    shutil.rmtree(docker.store)
    assert not restarted.again().by_name
    assert not restarted.memory.images


def test_an_install_into_an_unpacked_image_is_seen(home):
    env = Env.venv(system_tree(home / "enroot/a") / "opt/venv")
    scan = Scan(home)
    assert not scan.by_name
    env.torch()
    assert list(map(frameworks, scan.again().by_name.values())) == [{"torch": "2.5.1"}]


def test_a_bad_image_is_unreadable_and_hides_nothing_else(home, tree):
    whole = sif(tree, home / "good.sif").read_bytes()
    write(home / "short.sif", whole[:-5000])
    write(home / "noise.sif", b"\xff" * 999)
    write(home / "blocks.sif", whole[:37_000] + bytes(4000) + whole[41_000:])
    write(home / "solver.sif", "Header\n  Mesh DB '.' 'mesh'\nEnd\nSimulation\nEnd\n")
    write(home / "disk.img", bytes(999))
    sif(tree, home / "locked.sif", file_system=5)
    docker = DockerStore(home / "docker")
    docker.add("layerless:1", tree)
    shutil.rmtree(next((docker.store / "overlay2").iterdir()))
    write(
        docker.store / f"image/overlay2/imagedb/content/sha256/{docker.add('bad:1', tree)[7:]}", "["
    )
    docker.add("good:1", tree)
    write(home / "podman/overlay-images/images.json", '[{"id": "../.."}]')
    write_all(home / "containerd", {"io.containerd.metadata.v1.bolt/meta.db": ""})
    write(home / "containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/1/fs/a")

    scan = Scan(home)
    probes = {os.path.basename(name): e.probe for name, e in scan.by_name.items()}
    assert probes.pop("good.sif").state == probes.pop("good:1").state == Probe.READ
    words = {"short.sif": "cut short", "locked.sif": "encrypted", "layerless:1": "No such file"}
    words |= dict.fromkeys(["noise.sif", "blocks.sif", "bad:1"], "damaged")
    assert probes.keys() == words.keys()
    for name, probe in probes.items():
        assert (probe.state, words[name] in probe.detail) == (Probe.UNREADABLE, True), probe
    assert {os.path.basename(gap.path): gap.reason for gap in scan.snapshot.not_scanned} == {
        "podman": "its list of images is damaged",
        "containerd": "containerd's images are read only while they run",
    }
    assert not {"layerless:1", str(home / "short.sif")} & {*scan.again().asked}


def test_an_image_that_takes_too_long_is_unreadable(home, tree, monkeypatch):
    monkeypatch.setattr(image_reading, "MAX_SECONDS", -1)
    (environment,) = Scan(squash(tree, home / "a.sqsh")).by_name.values()
    assert (environment.path, environment.probe.state) == ("/opt/venv", Probe.UNREADABLE)


def test_an_image_is_read_with_its_owners_rights(home, tree):
    require_root()
    docker = DockerStore(home / "docker")
    docker.add("own:1", tree)
    docker.add("roots:1", system_tree(home.parent / "other"))
    subprocess.run(["chown", "-R", "54321", docker.store], check=True)
    (layer,) = (d for d in docker.store.glob("overlay2/*/diff") if not (d / "opt").exists())
    shutil.rmtree(layer)
    layer.symlink_to(torch_tree(home.parent / "private/tree"))
    (home.parent / "private").chmod(0o700)
    found = Scan(home).by_name
    assert (found["own:1"].owner, frameworks(found["own:1"])) == ("54321", {"torch": "2.5.1"})
    assert "Permission denied" in found["roots:1"].probe.detail


def test_images_outside_the_scanned_paths_are_left_alone(home, tree, open_folder):
    outside = squash(tree, open_folder / "outside/a.sqsh")
    (home / "link.sqsh").symlink_to(outside)
    remembered = Scan(outside.parent).memory
    assert remembered.images
    assert not Scan(home, memory=remembered).by_name


def test_an_image_is_found_among_many_logs(home, tree):
    write_all(home / "jobs", {f"slurm-{number}.out": "" for number in range(2000)})
    assert Scan(squash(tree, home / "jobs/a.sqsh").parents[1]).by_name


def test_images_that_do_not_fit_a_report_are_named(home, tree):
    docker = DockerStore(home / "docker")
    for name in ("a:1", "b:1"):
        docker.add(name, tree)
    (environment,), (gap,) = Scan(home).scanner._images.report(1, 1 << 20)
    assert {environment.unpack().image.name, gap.path} == {"a:1", "b:1"}


def test_stores_that_the_engines_settings_move_are_found(home):
    conf = '[storage]\n# graphroot = "/"\ngraphroot = "$HOME/a" # moved\n[storage.options]\n'
    conf += f"additionalimagestores = [\n  '{home}/b',\n]\n"
    write(home / ".config/containers/storage.conf", conf)
    write(home / ".config/docker/daemon.json", json.dumps({"data-root": f"{home}/c"}))
    for name in "abc":
        (home / name).mkdir()
    assert image_places.user_stores(str(home)) == [f"{home}/{name}" for name in "abc"]
