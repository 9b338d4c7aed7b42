import select
from pathlib import Path

from gpufleet_agent.scanning.environment_reader import read_environment
from gpufleet_proto.facts_pb2 import CompiledModule
from gpufleet_proto.scan_pb2 import Account
from tests.agent.windows.profiles import venv, write


def test_an_addons_modules_imports_and_damage_are_read(tmp_path):
    site = venv(tmp_path / "env") / "Lib/site-packages"
    module = Path(select.__file__).read_bytes()
    write(site / "torchvision/__init__.py", "from . import _C, cut\r\nimport PIL\r\n")
    write(site / "torchvision/_C.cp311-win_amd64.pyd", module)
    write(site / "torchvision/cut.pyd", module[:2000])
    names = ("_C.cp311-win_amd64.pyd", "cut.pyd")
    rows = ["torchvision/__init__.py,,", *(f"torchvision/{name},,{len(module)}" for name in names)]
    write(site / "torchvision-0.20.1.dist-info/RECORD", "\r\n".join(rows))
    write(site / "timm/__init__.py", "import gone\r\n")
    write(site / "timm-1.0-py3.11.egg-info/top_level.txt", "timm\r\n")

    environment = read_environment(str(tmp_path / "env"), Account(home=str(tmp_path)), [])
    found = {d.package.name: d for d in environment.sites[0].distributions}
    (whole,), (cut,) = found["torchvision"].modules, found["torchvision"].altered_files
    assert whole.library.path == str(site / "torchvision" / names[0])
    assert (cut.path, cut.cut_short) == (str(site / "torchvision/cut.pyd"), True)
    assert whole.use == cut.use == CompiledModule.REQUIRED
    assert [missing.module for missing in found["torchvision"].missing_imports] == ["PIL"]
    assert [missing.module for missing in found["timm"].missing_imports] == ["gone"]
