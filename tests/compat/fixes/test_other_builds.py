"""A suggested build can be installed, and where there is none the obstacle is named."""

import itertools

import pytest

from gpufleet_compat.described.description import describe
from gpufleet_compat.described.verdicts import judge_description
from gpufleet_compat.model.status import WORKING
from tests.compat.described.asking import outcome, verdict_on

# Each GPU with an early and a late driver that runs it.
DRIVERS = {
    "K80": ("418.87", "470.256"),
    "GTX 960M": ("397.31", "580.65"),
    "V100": ("440.33", "535.104"),
    "3090": ("460.32", "590.48"),
    "H100": ("525.60.13", "570.86"),
    "RTX 5090": ("570.86", "580.65"),
}


@pytest.mark.parametrize(
    ("gpu", "driver", "python", "package", "advice"),
    [
        ("GTX 960M", "397.31", "3.10", "torch==2.5.1", "would, with driver"),
        ("GTX 960M", "397.31", "3.6", "torch==1.10.2", "Install PyTorch 1.1.0"),
        ("RTX 3060", "580.97", "3.12", "tensorflow==2.18.1", "2.10.1 would, with Python 3.10."),
        ("GTX 960M", "397.31", "3.10", "tensorflow==2.18.1", "2.10.1 would, with driver"),
    ],
)
def test_the_advice_for_a_cpu_build_on_windows(gpu, driver, python, package, advice):
    stack = {"os": "windows", "gpu": gpu, "driver": driver, "python": python, "packages": [package]}
    (verdict,) = judge_description(describe([stack], []))
    assert advice in verdict.findings[0].fix


@pytest.mark.parametrize(
    "package",
    [
        "tensorflow-cpu==2.4.1",
        "tensorflow-cpu==2.16.1",
        "tensorflow-gpu==1.13.1",
        "tensorflow==2.18.1",
        "torch==1.10.2",
        "torch==2.5.1+cpu",
        "torch==2.8.0",
        "jax==0.4.28",
        "jax[cuda13]==0.7.2",
    ],
)
def test_every_suggested_build_is_judged_as_working(package):
    setups = [(gpu, driver) for gpu in DRIVERS for driver in DRIVERS[gpu]]
    suggested = 0
    for (gpu, driver), os, python in itertools.product(
        setups, ("linux", "windows"), ("3.7", "3.10", "3.12")
    ):
        host = {"os": os, "gpu": gpu, "driver": driver, "python": python}
        for finding in verdict_on(package, **host).findings:
            if "which suits this GPU and driver" in finding.fix:
                suggested += 1
                after = verdict_on(finding.commands[-1], **host)
                assert after.status in WORKING, (finding.commands, host, outcome(after))
    assert suggested
