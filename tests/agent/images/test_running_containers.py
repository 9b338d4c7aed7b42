"""Containers that really run: in podman's roots, in a bare mount namespace, and after a chroot."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from gpufleet_agent.scanning import known_environments, past_jobs
from gpufleet_agent.system import processes
from gpufleet_agent.system.processes import containers
from gpufleet_proto.facts_pb2 import Probe
from tests.support.images import Podman, Scan, frameworks, squash, system_tree, torch_tree
from tests.support.programs import require, require_root
from tests.support.trees import Env, write

PYTHON = "/opt/venv/bin/python"
# It maps PyTorch's library if there is one, as an import would, and waits for the end of its input.
JOB = r"""
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
    char byte;
    int file = open("/opt/venv/lib/python3.11/site-packages/torch/lib/libtorch_cuda.so", O_RDONLY);
    mmap(0, 4096, PROT_READ, MAP_PRIVATE, file, 0);
    return write(1, "\n", 1) + read(0, &byte, 1) != 1;
}
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    require_root()
    path = tmp_path_factory.mktemp("job") / "python"
    command = [require("gcc"), "-static", "-xc", "-", "-o", path]
    subprocess.run(command, input=JOB.encode(), check=True)
    return path.read_bytes()


def with_python(tree, python):
    write(tree / PYTHON[1:], python).chmod(0o755)
    return tree


@contextmanager
def running(command, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, **pipes) as job:
        assert job.stdout.readline() == b"\n"
        yield job


def in_namespace(tree, *steps):
    steps = ['mount --rbind "$0" "$0"', 'cd "$0"', *steps, "mkdir -p host", "pivot_root . host"]
    script = " && ".join(steps)
    return [require("unshare"), "--mount", "sh", "-c", f"{script} && exec {PYTHON}", tree]


@pytest.mark.parametrize("how", ["chroot", "namespace", "rootless"])
def test_a_container_of_no_known_engine_is_read_and_remembered(
    open_folder, python, monkeypatch, how
):
    # Searches skip this folder, so only the process shows the root.
    tree = with_python(torch_tree(open_folder / "node_modules/root"), python)
    scan = Scan(open_folder)
    assert not scan.by_name
    chroot = [require("chroot"), "--userspec=54321:54322", tree, PYTHON]
    command, user = (chroot, "54321") if how == "chroot" else (in_namespace(tree), "root")
    if how == "rootless":
        as_user = [require("setpriv"), "--reuid=54321", "--regid=65534", "--clear-groups"]
        command, user = [*as_user, "unshare", "--map-root-user", chroot[0], tree, PYTHON], "54321"
    with running(
        command, CUDA_VISIBLE_DEVICES="", NVIDIA_REQUIRE_CUDA="cuda>=12.4", KEY="secret"
    ) as job:
        environment = scan.again().by_name[str(tree)]
        assert job.pid not in [python.pid for python in processes.running_pythons()]
        assert scan.again().asked == []
        assert not Scan(write(open_folder / "elsewhere/a").parent).by_name
    image, (container,) = environment.image, environment.image.containers
    assert (environment.path, frameworks(environment)) == ("/opt/venv", {"torch": "2.5.1"})
    assert (environment.owner, image.read_while_running) == (user, True)
    assert image.variables["NVIDIA_REQUIRE_CUDA"] == "cuda>=12.4"
    assert b"secret" not in environment.SerializeToString()
    assert (container.is_running, container.frameworks) == (True, ["torch"])
    assert (container.has_gpu_device, container.variables["CUDA_VISIBLE_DEVICES"]) == (False, "")

    for later in (scan.again(), Scan(open_folder, memory=scan.memory)):
        remembered = later.by_name[str(tree)]
        (ended,) = remembered.image.containers
        assert remembered.sites == environment.sites
        assert (ended.is_running, ended.user) == (False, container.user)
        assert 0 <= time.time() - ended.last_running < past_jobs.DAY_SECONDS + 600
    monkeypatch.setattr(known_environments, "FORGET_AFTER_SECONDS", -1)
    assert not scan.again().by_name


def test_a_podman_container_counts_as_a_run_of_its_image(open_folder, python, started):
    podman = started(Podman(open_folder / "store"))
    podman.load("localhost/a:1", with_python(torch_tree(open_folder / "tree"), python))
    libcuda = write(open_folder / "libcuda.so.550.54.14")
    given = [f"mkdir dev && touch dev/nvidia0 usr/lib/{libcuda.name}"]
    given.append(f"mount --bind {libcuda} usr/lib/{libcuda.name}")
    scan = Scan(podman.store)
    with running(in_namespace(podman.container_root("a:1"), *given)):
        (environment,) = scan.again().by_name.values()
    (container,) = environment.image.containers
    assert (environment.image.name, environment.image.read_while_running) == (
        "localhost/a:1",
        False,
    )
    assert (container.user, container.driver_version) == ("root", "550.54.14")
    assert (container.is_running, container.has_gpu_device) == (True, True)
    assert not scan.again().by_name["localhost/a:1"].image.containers[0].is_running


def test_packages_that_only_the_container_has_are_reported_apart(open_folder, python, started):
    podman, plain = started(Podman(open_folder / "store")), system_tree(open_folder / "tree")
    Env.venv(plain / "opt/venv")
    podman.load("localhost/plain:1", with_python(plain, python))
    mounted = Env.venv(open_folder / "venv").torch().pip_cuda()
    volume = f"mount --bind {mounted.path}/lib opt/venv/lib"
    with running(in_namespace(podman.container_root("plain:1"), volume)):
        ((name, environment),) = Scan(podman.store).by_name.items()
    assert (name, frameworks(environment)) == ("localhost/plain:1 (container)", {"torch": "2.5.1"})
    assert environment.image.engine == "podman"


def test_an_apptainer_container_counts_as_a_run_of_its_file(open_folder, python):
    tree = with_python(torch_tree(open_folder / "tree"), python)
    file = squash(tree, open_folder / "images/a.sqsh")
    with running(in_namespace(tree), APPTAINER_CONTAINER=str(file)):
        ((name, environment),) = Scan(file.parent).by_name.items()
    assert (name, environment.probe.state) == (str(file), Probe.READ)
    assert [container.is_running for container in environment.image.containers] == [True]


def test_a_service_with_mounts_of_its_own_is_no_container(open_folder, python):
    tree = with_python(torch_tree(open_folder / "tree"), python)
    with running([require("unshare"), "--mount", tree / PYTHON[1:]]) as job:
        assert job.pid in [python.pid for python in processes.running_pythons()]


def test_an_agent_with_mounts_of_its_own_does_not_take_the_host_for_a_container():
    require_root()
    listing = (
        f"from {containers.__name__} import other_roots\n"
        "print(*(pid for root in other_roots() for pid in root.pids))"
    )
    command = [require("unshare"), "--mount", sys.executable, "-c", listing]
    assert str(os.getpid()) not in subprocess.check_output(command, text=True).split()


@pytest.mark.parametrize(
    ("table", "is_container"),
    [
        ("", False),
        ("5 4 0:6 / / rw - devtmpfs devtmpfs rw", False),
        ("5 4 0:999 / / rw - overlay overlay rw", True),
    ],
    ids=["a kernel thread", "kdevtmpfs", "a container"],
)
def test_the_kernels_own_roots_are_no_containers(monkeypatch, table, is_container):
    key_of, table_of = containers._key_of, containers._table_of
    monkeypatch.setattr(containers, "_key_of", lambda p: ("mnt:[1]", "/") if p == 2 else key_of(p))
    monkeypatch.setattr(containers, "_table_of", lambda p: table if p == 2 else table_of(p))
    found = containers.other_root(2)
    assert bool(found and (found.is_whole_container or not found.top)) is is_container
