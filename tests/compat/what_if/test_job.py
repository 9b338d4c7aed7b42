"""A job's packages, as a new environment on a host."""

import pytest

from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.what_if.job import Job
from gpufleet_proto.errors import InputError
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot

TORCH = "torch==2.5.1"


def status_on(host, *packages):
    (verdict,) = Job(PackageLines(list(packages)), "").verdicts_on(host).values()
    return verdict.status


def test_the_hosts_own_environments_neither_count_nor_change():
    host = snapshot(environment("broken", TF, OLD_CUDNN))
    assert status_on(host, TORCH) == "ok"
    assert host == snapshot(environment("broken", TF, OLD_CUDNN))


def test_a_wheel_of_another_major_replaces_the_frameworks():
    assert status_on(snapshot(), TORCH, "nvidia-cudnn-cu12==8.9.2.26") == "broken"


def test_frameworks_that_pip_cannot_install_together_are_refused():
    with pytest.raises(InputError, match="pip cannot install these together"):
        Job(PackageLines([TORCH, TF]), "")
