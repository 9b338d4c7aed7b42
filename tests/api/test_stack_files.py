import io
import json
from contextlib import suppress

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet._internal.inputs.stack_files import read_stack_file
from gpufleet_cli.commands.check import command
from gpufleet_compat.described.text.source import MAX_INCLUDED_FILES
from gpufleet_proto.errors import InputError

STACK = '{"gpu": "RTX 3060", "python": 3.10, "packages": ["torch==2.1.0"]}'
ENVIRONMENT = """\
name: dl
channels: [conda-forge]
dependencies:
  - python=3.10
  - blas=*=mkl
  - cudatoolkit=11.2
  - cudnn=8.0.5
  - pip:
    - tensorflow==2.10.0
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="stack", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


def check(*arguments):
    result = CliRunner().invoke(command, [*arguments, "--json"], catch_exceptions=False)
    (verdict,) = json.loads(result.stdout)["verdicts"]
    return verdict


@pytest.mark.parametrize(
    "text",
    [
        STACK,
        f"```json\n{STACK}\n```\n",
        f"// my machine\n{STACK}",
        STACK.replace("]}", ",],}"),
        STACK.replace(" ", "\xa0"),
        "gpu: RTX 3060\npython: 3.10\npackages:\n  - torch==2.1.0\n",
    ],
)
def test_a_stack_as_people_save_it(saved, text):
    stack = read_stack_file(saved(text))
    assert stack.keys == {"gpu": "RTX 3060", "python": "3.10"}
    assert stack.lines.packages == ["torch==2.1.0"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_pip_freeze_in_any_encoding(saved, encoding):
    path = saved("# Zoë's\r\nnumpy==1.26.4\r\ntorch==2.1.0+cu118\r\n", encoding=encoding)
    assert read_stack_file(path).lines.packages == ["numpy==1.26.4", "torch==2.1.0+cu118"]


def test_utf16_with_no_byte_order_mark_is_refused(saved):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_stack_file(saved("torch==2.1.0", encoding="utf-16-le"))


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.1.0+cu118 \\\n    --hash=sha256:00\n    # via me\n-e .\n",
        "--index-url https://download.pytorch.org/whl/cu118\ntorch==2.1.0\n",
        "Package Version Location\n------- -------\nme 0.1 C:\\My code\ntorch   2.1.0+cu118\n",
        "# Name Version Build Channel\n_libgcc_mutex 0.1 main\ntorch 2.1.0+cu118 pypi_0 pypi\n",
    ],
)
def test_lists_of_packages(saved, text):
    assert check("-r", saved(text))["version"] == "2.1.0+cu118"


def test_conda_list_export(saved):
    path = saved("_openmp_mutex=5.1=1_gnu\npytorch=1.12.1=py3.9_cuda11.3_cudnn8_0\n")
    assert check("-r", path, "--gpu", "RTX 3090")["status"] == "ok"


def test_an_environment_yml_gives_cuda_and_cudnn_too(saved):
    verdict = check("-r", saved(ENVIRONMENT))
    assert [finding["cause"] for finding in verdict["findings"]] == ["cudnn-too-old"]
    assert verdict["assumed"] == ["os", "gpu", "driver"]


def test_flags_replace_a_files_keys_and_add_to_its_packages(saved):
    verdict = check("--stack", saved(STACK), "--gpu", "t4", "-p", "numpy==2.0")
    assert (verdict["gpu"], verdict["status"]) == ("Tesla T4", "degraded")


def test_included_files_are_read_once(saved):
    saved("-r all.txt\nnumpy\n", "base.txt")
    assert read_stack_file(saved("-r base.txt\ntorch\n", "all.txt")).lines.packages == [
        "numpy",
        "torch",
    ]


def test_includes_have_a_limit(saved):
    paths = [saved(f"-r {n + 1}\n", str(n)) for n in range(MAX_INCLUDED_FILES + 2)]
    with pytest.raises(InputError, match="Join them"):
        read_stack_file(paths[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ('{"gpu": }', "not valid JSON"),
        ("[1]", "one object"),
        ("dependencies: torch", "must be lists"),
        ("gpu: [", "not valid YAML"),
        ("-r missing.txt", "Cannot read"),
        ("\x7fELF\0\0\0\0", "not text"),
    ],
)
def test_a_bad_files_error_says_what_is_wrong(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_stack_file(saved(text))


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(max_size=40) | st.text("{}[]:,-\"' \n&*!?#ab", max_size=20).map(str.encode))
def test_any_content_is_read_or_refused(content):
    with pytest.MonkeyPatch.context() as patch, suppress(InputError):
        patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        read_stack_file("-")


def test_a_gpu_name_that_is_cut_short_says_how_to_get_it(saved):
    table = (
        "| NVIDIA-SMI 470.256.02   Driver Version: 470.256.02   CUDA Version: 11.4 |\n"
        "|   0  NVIDIA GeForce ...  Off  | 00000000:01:00.0  On |              N/A |\n"
    )
    assert "nvidia-smi -L" in check("--stack", saved(table))["findings"][0]["fix"]
