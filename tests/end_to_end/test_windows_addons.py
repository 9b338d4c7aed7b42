"""Add-ons' DLL imports and exports, read by `check` in a real Windows CPython."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.dlls import dll, windows_torch, windows_venv
from tests.support.trees import distribution, write_all
from tests.support.wine import INSTALLED_AT, WindowsMachine
from tools.stand_in import Card

MODULE = "addon/_ops.cp310-win_amd64.pyd"


def lacking(content):
    """Return the DLL with its one export renamed."""
    return content.replace(b"anything\0", b"anythink\0")


@pytest.fixture(scope="module")
def verdicts():
    needy = dll(("torch_cuda.dll", "Helper-0123abcd.DLL", "USER32.dll"))
    cases = {
        "works": {MODULE: needy, "addon.libs/helper-0123abcd.dll": dll()},
        "no-dll": {MODULE: needy},
        "no-export": {MODULE: needy, "addon/helper-0123abcd.dll": lacking(dll())},
        "other-torch": {MODULE: lacking(dll(("torch_cuda.dll",)))},
        "other-python": {MODULE: dll(("torch_cuda.dll", "python39.dll"))},
    }
    with tempfile.TemporaryDirectory() as folder, closing(WindowsMachine(Path(folder))) as machine:
        machine.install_driver("580.97", [Card("NVIDIA GeForce GTX 1080", "6.1")])
        for name, files in cases.items():
            site = windows_venv(machine.path(rf"C:\envs\{name}"), INSTALLED_AT)
            files["addon/__init__.py"] = "import torch\nfrom . import _ops\n"
            write_all(site, windows_torch("2.5.1", "12.4") | distribution("addon", "1.0", files))
        results = machine.json("check", r"C:\envs")["verdicts"]
    return {verdict["environment"].removeprefix("C:\\envs\\"): verdict for verdict in results}


def test_a_bundled_dll_counts_as_found_in_any_letter_case(verdicts):
    assert verdicts["works"]["findings"] == []


@pytest.mark.parametrize(
    ("case", "words", "missing"),
    [
        ("no-dll", "helper-0123abcd.dll", "module"),
        ("no-export", "this helper-0123abcd.dll lacks", "procedure"),
        ("other-torch", "another PyTorch", "procedure"),
        ("other-python", "python39.dll", "module"),
    ],
)
def test_a_missing_dll_or_export_is_named(verdicts, case, words, missing):
    (found,) = verdicts[case]["findings"]
    assert (found["status"], found["distribution"]) == ("broken", "addon")
    assert words in found["summary"]
    assert found["symptom"].endswith(f"importing _ops: The specified {missing} could not be found.")
