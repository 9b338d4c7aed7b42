"""Requirements merge as pip merges them, and none is lost."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from gpufleet_compat.catalogue.published_builds import releases
from gpufleet_compat.described.description import version_of
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.text.formats import parse_text
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.errors import InputError
from tests.compat.described.asking import outcome, verdict_on
from tests.support.snapshots import TF, environment, snapshot

TORCHES = [row.version for row in releases("torch", "linux") if row.was_read]
torch_lines = st.builds(
    "torch{}{}".format,
    st.sampled_from(["==", ">=", ">", "<", "<=", "!=", "~="]),
    st.sampled_from(TORCHES),
)
LINES = [
    *("torch", "torch>=2.1", "torch<2.6", "torch==2.5.1", "torch==2.5.1+cu118", "torchvision"),
    *(
        "torchvision==0.20.1",
        "tensorflow[and-cuda]",
        "tensorflow<2.18",
        "jax[cuda12]",
        "jaxlib<0.6",
    ),
    *("numpy<2", "numpy>=1.24", "numpy==1.26.4", "protobuf>=4.21", "pandas", "Pandas>=2", "vllm"),
    *("-e .", "--pre", "keras<3; python_version < '3.12'", "tqdm; python_version >= '3.12'"),
    *(f"--extra-index-url https://download.pytorch.org/whl/{tag}" for tag in ("cu118", "cu121")),
]


def answer(lines):
    try:
        return resolve(PackageLines(lines))
    except InputError as error:
        return str(error)


@given(st.lists(torch_lines, min_size=1, max_size=3), st.lists(torch_lines, max_size=2))
def test_the_release_is_the_newest_that_every_line_allows(packages, constraints):
    specifiers = [Requirement(line).specifier for line in packages + constraints]
    allowed = [version for version in TORCHES if all(version in spec for spec in specifiers)]
    chosen = []
    with suppress(InputError):
        builds = resolve(PackageLines(packages, [], constraints)).builds
        chosen = [build.version for build in builds if build.row and build.row.was_read]
    assert chosen == allowed[-1:]


@given(st.lists(st.sampled_from(LINES), max_size=6), st.randoms())
def test_the_order_of_lines_does_not_matter(lines, random):
    assert answer(lines) == answer(random.sample(lines, len(lines)))


@given(st.lists(st.sampled_from([line for line in LINES if ";" not in line]), max_size=6))
def test_every_package_is_judged_or_named(lines):
    result = answer(lines)
    if isinstance(result, str):
        return
    for line in lines:
        if "download.pytorch.org" not in line:
            name = line if line.startswith("-") else Requirement(line).name.lower()
            is_judged = name.removesuffix("lib") in result.frameworks or name in result.packages
            is_judged |= any(addon.name == name and addon.row for addon in result.addons)
            assert is_judged or name in result.not_judged or f"{name} version" in result.assumed


@pytest.mark.parametrize(
    ("lines", "version"),
    [
        (["torch==1.7.1", "torch>=1.5", "torch"], "1.7.1"),
        (["torch==2.1.0+cu118", "torch==2.1.0"], "2.1.0+cu118"),
        (["torch<=2.5.1", "torch!=2.5.1"], "2.5.0"),
        (["torch", "torchvision==0.15.2"], "2.0.1"),
        (["tensorflow<2.19", "protobuf<3.20"], "2.11.1"),
        (["jax[cuda12]==0.4.30", "jaxlib>=0.4"], "0.4.30"),
        (["jax[cuda12]<0.5", "jaxlib>=0.4"], "0.4.38"),
    ],
)
def test_every_mention_counts(lines, version):
    verdict = verdict_on(*lines)
    assert (verdict.version, verdict.status) == (version, "ok")


def test_extras_unite():
    keys = {"cuda": "none", "cudnn": "none"}
    assert verdict_on("tensorflow==2.18.1", **keys).status == "broken"
    assert verdict_on("tensorflow[and-cuda]", "tensorflow==2.18.1", **keys).status == "ok"


@pytest.mark.parametrize(
    "pair",
    [
        ("torch==2.1.0", "torch>=2.2"),
        ("torch==2.1.0+cu118", "torch==2.1.0+cu121"),
        ("pandas<2", "pandas>=2"),
        ("numpy!=1.26.*", "numpy~=1.26.0"),
    ],
)
def test_lines_that_contradict_each_other_are_both_named(pair):
    with pytest.raises(InputError, match=".*".join(f"'{line}'" for line in pair).replace("+", ".")):
        verdict_on("tqdm", *pair, pair[0].partition("=")[0].rstrip("!<2"))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["tensorflow==2.10.1", "protobuf>=4.21"], "broken package-conflict"),
        (["tensorflow==2.15.1", "numpy>=2"], "broken package-conflict"),
        (["tensorflow==2.15.1", "numpy>=1.20"], "ok"),
        (["torch==2.2.0", "numpy>=2"], "degraded package-conflict"),
        (["torch==2.5.1", "torchvision==0.15.2"], "broken package-conflict"),
        (["torch==2.5.1", "nvidia-cudnn-cu12<9"], "broken package-conflict"),
        (["jax>=0.5", "jaxlib==0.4.30"], "broken package-conflict"),
    ],
)
def test_ranges_of_other_packages_count(lines, expected):
    assert outcome(verdict_on(*lines)).startswith(expected)


def test_a_pin_outside_the_declared_range_is_judged_and_said_to_be_forced():
    verdict = verdict_on("tensorflow==2.10.1", "protobuf==3.20.3")
    assert verdict.status == "ok"
    assert "'protobuf==3.20.3' is installed afterwards" in verdict.assumed[-1]


def test_a_constraint_installs_nothing_but_bounds_what_is_pulled_in():
    result = resolve(PackageLines(["tensorflow==2.10.1"], [], ["torch==1.7.1", "protobuf>=4.21"]))
    assert (result.frameworks, result.not_judged) == ({"tensorflow"}, ["torch"])
    assert "protobuf>=4.21" in result.conflicts[0]


def test_conditions_go_by_condas_python_or_by_a_stated_one():
    lines = ["torch==2.1.0; python_version < '3.11'", "torch==2.5.1; python_version >= '3.11'"]
    assert verdict_on(*lines, conda=("python=3.10",)).version == "2.1.0"
    verdict = verdict_on(*lines)
    assert (verdict.version, "Python 3.12" in verdict.assumed[-1]) == ("2.5.1", True)


def test_pip_keeps_condas_package_only_if_it_meets_pips_lines():
    conda = ("pytorch=2.3.1", "pytorch-cuda=11.8")
    assert verdict_on("torch>=2", conda=conda).version == "2.3.1"
    assert verdict_on("torch==2.5.1", conda=conda).version == "2.5.1"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("sglang==0.4.6", "sglang"),
        ("cupy-cuda102", "cupy-cuda102"),
        ("onnxruntime_gpu==99.0", "onnxruntime-gpu"),
        ("spacy[cuda12x]", "spacy"),
        ("somelib==1.0+cu121", "somelib"),
        ("-e .", "-e ."),
        ("git+https://user1:secret@git.example/a.git", "git+https://git.example/a.git"),
        ("git+https://git.example/a.git#egg=mine", "mine"),
        ("pip install -r more.txt", "-r more.txt"),
        ("numpy==1.26.4 natten", "natten"),
    ],
)
def test_a_gpu_package_or_an_unread_line_makes_it_unknown(line, name):
    verdict = verdict_on("torch==2.5.1", line)
    assert (verdict.status, list(verdict.not_judged)) == ("unknown", [name])
    assert name in verdict.findings[0].summary
    assert verdict_on("torch==1.7.1", line, gpu="RTX 3060").status == "broken"


def test_other_packages_are_named_and_leave_it_ok():
    others = ["gpustat", "nvidia-ml-py", "pandas", "seaborn", "transformers"]
    verdict = verdict_on("torch==2.5.1", "certifi @ file:///build/certifi", *others)
    assert (verdict.status, list(verdict.not_judged)) == ("ok", ["certifi", *others])


@pytest.mark.parametrize(
    "stack",
    [
        {},
        {"gpu": "T4", "packages": "pandas"},
        {"gpu": "T4", "packages": "numpy==2.0"},
        {"gpu": "T4", "packages": "torchvision==99.0"},
        {"gpu": "T4", "packages": "torch; sys_platform == 'darwin'"},
        {"driver": "390", "cuda": "12.4"},
        {"packages": "tensorflow==2.10.1, cudnn<8"},
        {"packages": "conda install pytorch=2.3.1 -c pytorch"},
        {"packages": "torch @ git+https://git.example/pytorch.git"},
        {"packages": "pip install torch -i https://download.pytorch.org/whl/rocm6.1"},
        {"packages": "pip install torch==2.5.1 -i https://download.pytorch.org/whl/cu92"},
    ],
)
def test_where_the_software_was_not_judged_it_is_unknown(stack):
    assert verdict_on(**stack).status == "unknown"


def after(installed, text):
    changed = type(installed).FromString(installed.SerializeToString())
    resolve(parse_text(text), "linux", "3.11", changed).apply_to(changed, changed.sites[0])
    return changed


@pytest.mark.parametrize(
    ("has", "text"),
    [
        ("torch==2.5.1", "torch"),
        ("torch==2.5.1", "torch>=2.0  # any\nnumpy, pandas"),
        ("torch==2.5.1+cu118", "torch==2.5.1"),
        (TF, "tensorflow[and-cuda]>=2.16"),
        ("tensorflow==2.15.1", "numpy>=1.20"),
        ("jax[cuda12]==0.4.30", "jax[cuda12]\njaxlib"),
    ],
)
def test_what_is_already_met_changes_nothing(has, text):
    installed = environment("env", has)
    assert after(installed, text) == installed


@pytest.mark.parametrize(
    ("has", "text", "version", "status"),
    [
        (["torch==2.5.1"], "torch<2.5", "2.4.1", "ok"),
        (["tensorflow==2.18.1"], "tensorflow[and-cuda]", "2.18.1", "ok"),
        ([TF], "nvidia-cudnn-cu12<9.2", "2.18.1", "broken"),
        (["torch==2.2.0", "numpy==1.24.0"], "numpy>=1.26", "2.2.0", "degraded"),
        (["torch==2.2.0"], "numpy>=2", "2.2.0", "degraded"),
        (["torch==2.2.0", "numpy==2.0.0"], "numpy<2", "2.2.0", "ok"),
        (["torch==2.5.1"], "dependencies: [pytorch=2.3.1, cpuonly]", "2.3.1", "cpu-only"),
    ],
)
def test_what_is_not_met_is_installed(has, text, version, status):
    (verdict,) = judge(snapshot(after(environment("env", *has), text)))
    assert (verdict.version, verdict.status) == (version, status)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-r /etc/hostname", "names a file"),
        ("gpu: T4\npackages: [torch]", "only packages"),
        ('{"packages": "torch", "Packages": "jax"}', "twice"),
        ("dependencies: [torch]\ndependencies: [jax]", "twice"),
        ("dependencies: [{npm: [left-pad]}]", "must be lists"),
        ("a: &a [x, x]\ndependencies: [*a, *a]", "alias"),
        ("gpu: " + "[" * 5000, "nested"),
        ('{"gpu": ' + "[" * 100_000, "nested"),
        ("torch " + "x" * 3000, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_text_that_cannot_be_read_whole_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_text(text)


@pytest.mark.parametrize(
    ("key", "typed"),
    [
        *(
            ("driver", typed)
            for typed in ("580,590", "590,580", "580 or 590", "580 590", "580-590")
        ),
        *(("cuda", "12.4, 12.8"), ("cuda", "12.4-12.8"), ("cudnn", "8 or 9")),
    ],
)
def test_two_versions_are_not_read_as_one(key, typed):
    with pytest.raises(InputError, match="more than one version"):
        version_of(key, typed)


def test_a_packages_revision_is_no_second_version():
    assert version_of("driver", "580.95.05-0ubuntu1") == "580.95.05"
    assert version_of("cudnn", "8.9.7.29-2") == "8.9.7.29"
    assert version_of("cuda", "release 11.8, V11.8.89") == "11.8"
