"""Projects' files and pasted reports, through `check`."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import gpufleet
from gpufleet_cli.commands.check import command
from gpufleet_compat.described.stack_verdicts import judge_stack
from gpufleet_compat.described.text.conditions import poetry_ranges
from gpufleet_compat.described.text.formats import parse_stack
from gpufleet_proto.errors import InputError
from tests.support import project_files as samples
from tests.support.project_files import INDEX, project


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def verdicts(*arguments):
    result = CliRunner().invoke(command, [*arguments, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)["verdicts"]


def check(*arguments, gpu="RTX 3090"):
    (verdict,) = verdicts(*arguments, "--gpu", gpu)
    return verdict


def docker(*lines):
    return {"Dockerfile": "\n".join(lines) + "\n"}


UV_INDEX = f'[[tool.uv.index]]\nname = "pt"\nurl = "{INDEX}/cu118"\n'
UV_SOURCE = UV_INDEX + "explicit = true\n[tool.uv.sources]\n"
PYTHON = "FROM python:3.11-slim"


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"pyproject.toml": project("torch==2.6.0")}, "2.6.0"),
        ({"pyproject.toml": project("torch==2.6.0") + UV_INDEX}, "2.6.0+cu118"),
        ({"pyproject.toml": project("torch==2.6.0") + UV_SOURCE}, "2.6.0"),
        (
            {"pyproject.toml": project("torch==2.6.0") + UV_SOURCE + 'torch = {index = "pt"}'},
            "2.6.0+cu118",
        ),
        (
            {
                "pyproject.toml": project("torch==2.6.0")
                + UV_SOURCE
                + """torch = [{index = "pt", marker = "sys_platform == 'win32'"}]"""
            },
            "2.6.0",
        ),
        (
            {
                "pyproject.toml": project()
                + '[dependency-groups]\ndev = [{include-group = "a"}]\na = ["torch==2.5.1"]'
            },
            "2.5.1",
        ),
        (
            {
                "pyproject.toml": project()
                + '[project.optional-dependencies]\ncpu = ["torch==2.6.0+cpu"]\n'
                'cuda = ["paper[base]"]\nbase = ["torch==2.5.1"]'
            },
            "2.5.1",
        ),
        ({"pyproject.toml": project("torch==1.12.1+cu116", python=">=3.8")}, "1.12.1+cu116"),
        ({"pyproject.toml": project("torch"), ".python-version": "3.8\n"}, "2.4.1"),
        ({"pyproject.toml": samples.POETRY}, "2.5.1+cu118"),
        ({"pyproject.toml": project("torch==2.5.1"), "requirements.txt": "-e ."}, "2.5.1"),
        ({"pyproject.toml": "[tool.ruff]\n", "requirements.txt": "torch==2.5.1"}, "2.5.1"),
        ({"uv.lock": samples.UV_LOCK, "pyproject.toml": project("torch")}, "2.6.0+cu124"),
        ({"poetry.lock": samples.POETRY_LOCK}, "2.5.1+cu118"),
        ({"pylock.toml": samples.PYLOCK}, "2.5.1"),
        ({"pixi.toml": samples.PIXI}, "2.6.0"),
        ({"pixi.lock": samples.PIXI_LOCK}, "2.6.0"),
        (docker("FROM pytorch/pytorch:2.1.0-cuda11.8-cudnn8-runtime"), "2.1.0+cu118"),
        (docker("FROM tensorflow/tensorflow:2.15.0-gpu"), "2.15.0"),
        (
            docker("ARG V=2.1.0", "FROM pytorch/pytorch:${V}-cuda11.8-cudnn8-devel AS a", "FROM a"),
            "2.1.0+cu118",
        ),
        (
            docker(
                "FROM pytorch/pytorch:2.1.0-cuda11.8-cudnn8-runtime",
                f"RUN pip install torch numpy==1.26.4 --index-url {INDEX}/cpu",
            ),
            "2.1.0+cu118",
        ),
        (
            docker(
                PYTHON,
                f"RUN pip install torch==2.1.0 -i {INDEX}/cpu",
                "ENV V 2.5.1",
                "RUN cd /tmp && \\",
                "  # the real one",
                '  python3 -m pip --no-cache-dir install "torch==$V" > /dev/null 2>&1',
            ),
            "2.5.1",
        ),
        (docker(PYTHON, "RUN <<END", "set -e", "pip install torch==2.5.1", "END"), "2.5.1"),
        (
            docker(PYTHON, "WORKDIR /app", "COPY deps/gpu.txt r.txt", "RUN pip install -r r.txt")
            | {"deps/gpu.txt": "-c pins.txt\ntorch", "deps/pins.txt": "torch==2.5.1"},
            "2.5.1",
        ),
        (
            docker(
                f"{PYTHON} AS build",
                "RUN pip install torch==2.5.1",
                PYTHON,
                "COPY --from=build /opt/venv /opt/venv",
            ),
            "2.5.1",
        ),
    ],
)
def test_a_folder_is_judged_as_its_installer_would_fill_it(files, version):
    save(files)
    verdict = check(".")
    assert (verdict["status"], verdict["version"]) == ("ok", version)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (docker(PYTHON, "RUN pip install torch==2.5.1 && ./setup.sh"), "setup.sh"),
        (docker(PYTHON, "RUN pip install torch==2.5.1", "RUN pip install $MORE"), "$MORE"),
        (docker(PYTHON, "RUN pip install torch==2.5.1", "RUN pip install -r no.txt"), "-r"),
        (docker(PYTHON, "RUN if true; then pip install torch; fi"), "pip install torch"),
        (docker(PYTHON, "RUN pip install --no-deps torch==2.5.1"), "--no-deps"),
        (docker("FROM --platform=linux/arm64 python", "RUN pip install torch==2.5.1"), "arm64"),
        (docker("FROM lab/base:1", "RUN pip install torch==2.5.1"), "lab/base:1"),
        (docker("FROM nvcr.io/nvidia/pytorch:24.05-py3"), "pytorch:24.05-py3"),
        (docker(f"{PYTHON} AS a", "RUN pip install torch==2.5.1", PYTHON), ""),
        ({"uv.lock": samples.UV_LOCK, "pyproject.toml": project("torch>=2.7")}, "out of date"),
        ({"requirements.txt": "torch==2.5.1\n-r https://lab.example/r.txt"}, "lab.example"),
        (
            {
                "pyproject.toml": project("torch==2.6.0")
                + UV_SOURCE.replace(INDEX, "https://lab.example")
                + 'torch = {index = "pt"}'
            },
            "lab.example",
        ),
        ({"pyproject.toml": '[project]\ndynamic = ["dependencies"]'}, "dynamic"),
    ],
)
def test_what_is_not_understood_is_named_and_never_ok(files, named):
    save(files)
    verdict = check(".")
    assert verdict["status"] == "unknown"
    assert named in json.dumps(verdict["findings"])


def test_a_password_in_a_dockerfile_is_not_passed_on():
    text = f"{PYTHON}\nRUN login --user me --password hidden\nRUN fetch https://me:hidden@lab/x"
    assert "hidden" not in str(parse_stack(text).lines)


def test_brackets_choose_an_extra():
    save({"uv.lock": samples.UV_LOCK})
    assert check(".[cpu]")["status"] == "cpu-only"
    with pytest.raises(InputError, match="It has: cpu"):
        check("uv.lock[gpu]")


@pytest.mark.parametrize(
    ("flavour", "status"), [("cudnn8-devel", "ok"), ("runtime", "broken"), ("base", "broken")]
)
def test_an_image_brings_its_own_cuda(flavour, status):
    base = f"FROM nvidia/cuda:11.8.0-{flavour}-ubuntu22.04"
    save(docker(base, "RUN pip3 install tensorflow==2.13.0"))
    assert check("Dockerfile")["status"] == status


def test_a_folder_with_no_environment_is_a_project():
    save({"requirements.txt": "torch==2.5.1"})
    assert gpufleet.check(["."])["verdicts"][0]["version"] == "2.5.1"


ENVIRONMENT = """\
channels:
  - pytorch
dependencies:
  - python=3.8
  - pytorch=2.3.1
  - torchvision=0.18.1
  - pytorch-cuda=12.1
"""
FROZEN = "nvidia-cudnn-cu12==9.1.0.70\ntorch==2.6.0  # torch\ntriton==3.2.0\n"
NEW_GPU = ("--gpu", "RTX 5090")


@pytest.mark.parametrize(
    ("files", "flags", "has", "lacks"),
    [
        ({"environment.yml": ENVIRONMENT}, NEW_GPU, "- torch==2.7.0+cu128", "pytorch-cuda"),
        ({"environment.yml": ENVIRONMENT}, NEW_GPU, "- pytorch\n", "python=3.8"),
        ({"requirements.txt": FROZEN}, NEW_GPU, "cu128  # torch\ntriton\n", "cudnn"),
        ({"requirements.txt": "-r a.txt\n", "a.txt": "torch<2.7"}, NEW_GPU, "+cu128", "<"),
        (
            {"pyproject.toml": project("torch==2.6.0", "torchvision==0.21.0")},
            NEW_GPU,
            "torchvision==0.22.0+cu128",
            "2.6.0",
        ),
        ({"requirements.txt": "torch==2.6.0\nxformers==0.0.29.post3"}, NEW_GPU, "0.0.30", "29"),
        ({"pyproject.toml": samples.POETRY}, NEW_GPU, "whl/cu128", "whl/cu118"),
        ({"pixi.toml": samples.PIXI}, NEW_GPU, "[pypi-dependencies]", "pytorch-gpu"),
        (
            {"requirements.txt": "tensorflow==2.15.1\nnumpy==2.0.1\n"},
            ("--gpu", "T4"),
            "tensorflow==2.15.1\nnumpy<2",
            "2.0.1",
        ),
        (
            {"requirements.txt": "tensorflow==2.18.1\n"},
            ("--gpu", "T4", "--cuda", "none", "--cudnn", "none"),
            "tensorflow[and-cuda]==2.18.1",
            "nvidia",
        ),
        (
            docker("FROM pytorch/pytorch:2.1.0-cuda11.8-cudnn8-runtime"),
            NEW_GPU,
            "2.7.0-cuda12.8-cudnn9-runtime",
            "2.1.0",
        ),
        (
            docker("FROM nvidia/cuda:13.0.0-runtime-ubuntu24.04", "RUN pip install torch==2.14.1"),
            ("--gpu", "RTX 4090", "--driver", "550"),
            "torch==2.14.1+cu126",
            "13.0.0",
        ),
    ],
)
def test_the_fix_is_an_edit_after_which_it_works(files, flags, has, lacks):
    save(files)
    (verdict,) = verdicts(".", *flags)
    fix = verdict["findings"][0]
    assert (verdict["status"], fix["commands"]) == ("broken", [])
    for step in fix["steps"]:
        text = Path(step["path"]).read_text()
        assert (step["action"], text.count(step["name"])) == ("edit", 1)
        Path(step["path"]).write_text(text.replace(step["name"], step["value"]))
    edited = "".join(Path(name).read_text() for name in files)
    assert has in edited
    assert lacks not in edited
    assert [verdict["status"] for verdict in verdicts(".", *flags)] == ["ok"]


def test_a_lock_is_edited_through_its_project():
    save({"uv.lock": samples.UV_LOCK, "pyproject.toml": project("torch==2.6.0")})
    finding = check("uv.lock", gpu="RTX 5090")["findings"][0]
    assert {step["path"] for step in finding["steps"]} == {"pyproject.toml"}
    assert "uv lock" in finding["fix"]


def test_an_edit_that_leaves_a_cost_says_so():
    save({"requirements.txt": "tensorflow==2.10.1\nnumpy==2.0.1\n"})
    finding = check(".", gpu="RTX 5090")["findings"][0]
    assert [step["value"] for step in finding["steps"]] == ["numpy<2\n"]
    assert "It leaves this" in finding["fix"]


def test_no_edit_is_offered_where_none_would_help():
    save({"requirements.txt": "torch==2.6.0"})
    findings = check(".", "--driver", "470", gpu="RTX 5090")["findings"]
    assert findings
    assert not [step for each in findings for step in each["steps"] if step["action"] == "edit"]


TABLE = "Package    Version\n---------- -------\nnumpy      2.0.1\ntensorflow 2.15.1\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{TABLE}\n[notice] A new release of pip is available: 23.2.1 -> 24.0",
        f"WARNING: Ignoring invalid distribution -orch\n{TABLE}",
        f"Using Python 3.11.7 environment at: .venv\n{TABLE}",
        f"(dl) user1@ws-01:~$ pip list\n{TABLE}(dl) user1@ws-01:~$ ",
        f"PS C:\\Users\\user1> python -m pip list\n{TABLE}",
        "Package Version Latest Type\nnumpy 2.0.1 2.2.0 wheel\ntensorflow 2.15.1 2.18.0 wheel",
        "numpy (2.0.1)\ntensorflow (2.15.1)",
        '[{"name": "numpy", "version": "2.0.1"}, {"name": "tensorflow", "version": "2.15.1"}]',
        "\x1b[32m# packages in dl:\x1b[0m\nnumpy 2.0.1 py311_0\ntensorflow 2.15.1 pypi_0 pypi",
        'packages = ["numpy==2.0.1", "tensorflow==2.15.1"]',
    ],
)
def test_a_list_in_any_form(text):
    (verdict,) = judge_stack([parse_stack(text)])
    assert (verdict.version, verdict.findings[0].cause) == ("2.15.1", "package-conflict")


def smi(*names):
    rows = (f"|   0  {name}   Off  | 00000000:01:00.0 Off |  N/A |" for name in names)
    return "\n".join(["| NVIDIA-SMI 570.86   Driver Version: 570.86   CUDA Version: 12.8 |", *rows])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (smi("Tesla T4", "Tesla T4"), [("7.5", "ok")]),
        (smi("NVIDIA A100-SXM..."), [("8.0", "ok")]),
        (smi("NVIDIA GeForce ..."), [("", "unknown")]),
        (
            smi("Tesla T4", "NVIDIA GeForce RTX 5090") + "\ntorch==2.6.0",
            [("7.5", "ok"), ("12.0", "broken")],
        ),
        ("name, driver_version\nTesla T4, 570.86", [("7.5", "ok")]),
        (samples.COLLECT_ENV, [("12.0", "broken")]),
        (samples.COLLECT_ENV.replace("5090", "4090"), [("8.9", "ok")]),
        (
            samples.COLLECT_ENV.replace("5090", "4090").replace("True", "False"),
            [("8.9", "unknown")],
        ),
        (samples.JAX_REPORT + smi("Tesla T4"), [("7.5", "ok")]),
        (samples.JAX_REPORT.replace("cuda", "cpu") + smi("Tesla T4"), [("7.5", "unknown")]),
    ],
)
def test_reports(text, expected):
    judged = judge_stack([parse_stack(text)])
    assert [(verdict.compute_capability, verdict.status) for verdict in judged] == expected


def test_pasted_text_reaches_no_file():
    save({"pyproject.toml": project("torch==2.5.1"), "requirements.txt": "torch==2.5.1"})
    for text in ("-e .", f"{PYTHON}\nCOPY . .\nRUN pip install . -r requirements.txt; uv sync"):
        assert "torch" not in str(parse_stack(text).lines)


@pytest.mark.parametrize(
    ("poetry", "pip"),
    [
        ("^2.1", ">=2.1,<3"),
        ("^0.4.30", ">=0.4.30,<0.5"),
        ("~2.1.1", ">=2.1.1,<2.2"),
        ("~=2.1", "~=2.1"),
        ("2.1.*", "==2.1.*"),
        (">= 2.1 < 3", ">=2.1,<3"),
        ("*", ""),
    ],
)
def test_poetrys_ranges(poetry, pip):
    assert poetry_ranges(poetry) == [pip]


DOCKERFILE = f"ARG A=1\n{PYTHON} AS a\nCOPY . /a\nRUN cd /a && pip install 'torch>=2' -r r.txt"
TEXTS = [DOCKERFILE, ENVIRONMENT, *(text for name, text in vars(samples).items() if name.isupper())]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.sampled_from(TEXTS), st.data())
def test_a_damaged_file_is_judged_or_refused(text, data):
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(0, 30))
    damaged = text[:start] + data.draw(st.text("\"'[]{}=1 \n$;-", max_size=3)) + text[end:]
    with suppress(InputError):
        assert judge_stack([parse_stack(damaged)])
