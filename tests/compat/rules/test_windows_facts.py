"""Windows and WSL 2, from facts alone. end_to_end/test_windows_loader.py reads such facts."""

import re

import pytest

from gpufleet_compat.described.facts import synthetic
from gpufleet_compat.diff.changes import change_text, changes
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_proto.facts_pb2 import Driver, Environment, Site, VariableSource
from gpufleet_proto.fleet_pb2 import Edit
from tests.compat.described.asking import outcome
from tests.support.snapshots import READ, environment, gpu, snapshot

TOOLKIT = r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v11.2"
STORE = r"C:\Program Files\WindowsApps\PythonSoftwareFoundation.Python.3.10_x64\python.exe"


def windows(python=r"C:\Python310\python.exe"):
    """TensorFlow 2.10 in a venv, on the machine's CUDA 11.2 and cuDNN 8.1."""
    prefix = r"C:\Users\user1\dl"
    venv = Environment(path=prefix, kind="venv", probe=READ, python_version="3.10.9")
    venv.interpreter.path, venv.interpreter.real_path = rf"{prefix}\Scripts\python.exe", python
    venv.sites.add(path=rf"{prefix}\Lib\site-packages", role=Site.OWN)
    venv.variable_sources.add(kind=VariableSource.LOGIN, variables={"PATH": rf"{TOOLKIT}\bin"})
    facts = snapshot(venv, driver="537.13")
    facts.host.os = "windows"
    facts.system.toolkits.add(path=TOOLKIT, version="11.2")
    libraries = synthetic.toolkit_libraries("11.2", "windows", "CUDA")
    libraries += synthetic.cudnn_libraries("8.1.0", "windows", "cuDNN")
    facts.system.folders.append(synthetic.folder_of(rf"{TOOLKIT}\bin", libraries))
    edit = Edit(packages=["tensorflow==2.10.1"], environments=["DL"])
    return WhatIf([edit]).applied_to(facts)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"cuda": "12.4"}, []),
        ({"cudnn": "8.9.7"}, []),
        ({"cudnn": "8.6"}, ["broken cudnn-missing"]),
        ({"remove_cuda": "11.2", "cuda": "12.4"}, ["broken cuda-missing cudnn-missing"]),
        ({"remove_cuda": "11.2", "cuda": "11.8"}, ["broken cudnn-missing"]),
        ({"packages": ["tensorflow==2.12.0"]}, ["cpu-only cpu-build"]),
        ({"driver": "446.14"}, ["broken driver-too-old"]),
    ],
)
def test_a_plan_does_what_the_installers_would(edit, expected):
    before = JudgedSnapshot(windows())
    assert outcome(before.verdicts[0]) == "ok"
    assert list(map(outcome, WhatIf([Edit(**edit)]).predict(before).verdicts)) == expected


def test_the_stores_python_searches_no_path():
    (verdict,) = judge(windows(STORE))
    assert outcome(verdict) == "broken cuda-missing cudnn-missing"
    assert "os.add_dll_directory" in verdict.findings[0].fix


def test_only_cudas_entries_of_path_count_as_a_change():
    def after(path):
        facts = windows()
        facts.environments[0].variable_sources[0].variables["PATH"] = path
        return list(map(change_text, changes(JudgedSnapshot(windows()), JudgedSnapshot(facts))))

    assert after(rf"C:\Git\cmd;{TOOLKIT}\bin") == []
    assert after(r"C:\Git\cmd")[0].startswith(rf"PATH: {TOOLKIT}\bin -> none")


@pytest.mark.parametrize("card", [[], [gpu()], [gpu("Tesla K80", "3.7")], [gpu(lost=True)]])
@pytest.mark.parametrize("folder", ["", "/usr/lib/wsl/lib", "/usr/lib/x86_64-linux-gnu"])
@pytest.mark.parametrize("version", ["471.11", "581.15"])
def test_under_wsl_no_fix_leads_to_a_linux_driver(card, folder, version):
    for state in Driver.Nvml.values():
        facts = snapshot(environment(), driver=version, gpus=card)
        facts.host.os, facts.driver.nvml, facts.driver.library_folder = "wsl", state, folder
        for finding in judge(facts)[0].findings:
            assert not re.search("sudo|modprobe|takes root", finding.fix)
            if re.search(r"[Ii]nstall [\w' ]*driver", finding.fix):
                assert "in Windows" in finding.fix
