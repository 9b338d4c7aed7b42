import re
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.gpu_code import capability_of_target
from gpufleet_compat.catalogue.published_builds import releases
from gpufleet_compat.described.description import KEYS, describe
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.verdicts import judge_description
from gpufleet_compat.model.status import WORKING
from gpufleet_compat.model.versions import dotted, release_tuple
from gpufleet_proto.errors import InputError
from tests.compat.described.asking import outcome, verdict_on

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)

DISTRIBUTIONS = [
    *("tensorflow-gpu", "tensorflow", "torch"),
    *("jaxlib", "jax-cuda12-plugin", "jax-cuda13-plugin"),
]
GPU_BUILDS = [
    row
    for name in DISTRIBUTIONS
    for os in ("linux", "windows")
    for row in releases(name, os)
    if row.cuda
]
PIECES = [
    *("==", "=", ">=", "<", "~=", "+", ".", "*", " ", ",", ";", "@", "-", "[cuda12]", "[and-cuda]"),
    *("0", "1", "2", "4", "11", "0.4.23", "2.1", "dev", "rc0", "cu118", "cuda", "cpu", "none"),
]
NAMES = [*DISTRIBUTIONS, "jax", "pytorch", "tf-nightly", "cudatoolkit", "nvidia-cudnn-cu12", ""]
near_misses = st.builds(
    lambda name, pieces: name + "".join(pieces),
    st.sampled_from(NAMES),
    st.lists(st.sampled_from(PIECES), max_size=5),
)
texts = st.text(max_size=30) | near_misses


def pinned(row):
    return f"{row.distribution}=={row.version}" + f"+{row.variant}" * bool(row.variant)


@quick
@given(st.dictionaries(st.sampled_from(KEYS), texts | st.lists(texts, max_size=2), max_size=2))
def test_any_text_gets_a_verdict_or_an_input_error(stack):
    with suppress(InputError):
        assert judge_description(describe([stack]))


@quick
@given(st.lists(near_misses, max_size=2), st.booleans(), st.sampled_from(["linux", "windows"]))
def test_any_packages_get_a_verdict_or_an_input_error(lines, by_conda, os):
    with suppress(InputError):
        layer = {"os": os, "gpu": "T4", "packages": [] if by_conda else lines}
        assert judge_description(describe([layer], PackageLines([], lines if by_conda else [])))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_every_gpu_build_works_on_what_it_was_built_for(distribution):
    for row in [row for row in GPU_BUILDS if row.distribution == distribution]:
        capability = dotted(max(map(capability_of_target, row.sass)))
        paired = nvidia.paired_driver(dotted(release_tuple(row.cuda)[:2]), row.platform)
        first = nvidia.architecture(capability).first_branch
        driver = max(paired or "100", str(first), key=release_tuple)
        verdict = verdict_on(
            pinned(row), os=row.platform, compute_capability=capability, driver=driver
        )
        assert verdict.status in WORKING, (pinned(row), row.platform, outcome(verdict))


@quick
@given(
    st.sampled_from(GPU_BUILDS),
    st.sampled_from(["K80", "GTX 960M", "GTX 1080", "V100", "T4", "A100", "3090", "L4", "H100"]),
    st.sampled_from([0, -1]),
)
def test_both_ends_of_what_would_work_do_work(row, gpu, end):
    first = verdict_on(pinned(row), os=row.platform, gpu=gpu)
    # A description has no key for a ptxas that is not its toolkit's.
    assume(first.status in WORKING and "ptxas" not in first.would_work["cuda"])
    keys = {
        key: versions[end]
        for key, advice in first.would_work.items()
        if (versions := re.findall(r"\d+(?:\.\d+)*", advice))
    }
    assert "driver" in keys
    verdict = verdict_on(pinned(row), os=row.platform, gpu=gpu, **keys)
    assert verdict.status in WORKING, (pinned(row), gpu, keys, outcome(verdict))
