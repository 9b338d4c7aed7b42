"""Distributions' files, imports and NumPy ABI, from the disk to the verdict."""

import os

import pytest

from gpufleet_agent.environments.distributions import deadline, reader, selection
from gpufleet_agent.libraries import file_cache
from gpufleet_agent.scanning.environment_reader import read_environment
from gpufleet_agent.system import files
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import CompiledModule
from gpufleet_proto.scan_pb2 import Account
from tests.support.gpu_code import kernels_for
from tests.support.snapshots import snapshot
from tests.support.trees import Env, distribution, elf, write, write_all

EXT = ".cpython-311-x86_64-linux-gnu.so"
NUMPY_1 = 'const char m[] = "numpy.core._multiarray_umath module compiled against ABI version";'
NUMPY_2 = NUMPY_1 + 'const char n[] = "numpy._core C-API version 0x%x (NumPy 1.25) but";'
OLD_PYBIND11 = 'const char m[] = "numpy.core.multiarray _ARRAY_API";'


@pytest.fixture
def env(tmp_path):
    return Env.venv(tmp_path / "env").torch().pip_cuda().numpy()


@pytest.fixture
def bare(tmp_path):
    return Env.venv(tmp_path / "env")


def read(env, *, is_named=True):
    account = Account(home=str(env.path.parent), is_caller=True)
    return read_environment(str(env.path), account, [], is_named=is_named)


def listed(env):
    return {d.package.name: d for site in read(env).sites for d in site.distributions}


def faults(env):
    verdicts = judge(snapshot(read(env), driver="580.95.05"))
    findings = [found for verdict in verdicts for found in verdict.findings]
    return [found for found in findings if found.status not in ("ok", "cpu-only")]


def fault(env):
    (found,) = faults(env)
    return found


def steps(finding):
    return [(step.action, *step.packages) for step in finding.steps]


def addon(code, more=(), requires=()):
    return distribution(
        "addon", "1.0", {"addon/__init__.py": code, **dict(more)}, ["torch", *requires]
    )


def cut(path, size):
    content = path.read_bytes()
    path.unlink()
    write(path, content[:size])


def test_the_files_tell_how_each_module_is_loaded(env):
    code = "from . import a, sub\ntry:\n    from . import b\nexcept ImportError:\n    pass\n"
    code += "def later():\n    from . import c\n"
    modules = {f"addon/{name}{EXT}": elf(name, ("libtorch_cuda.so",)) for name in "abcd"}
    modules["addon/sub.py"] = "import torch\ntorch.ops.load_library(find('d'))\n"
    modules["addon/a.cpython-310-x86_64-linux-gnu.so"] = modules[f"addon/a{EXT}"]
    found = listed(env.add(addon(code, modules)))["addon"]
    uses = [(m.library.name[0], CompiledModule.Use.Name(m.use)) for m in found.modules]
    assert uses == [("a", "REQUIRED"), ("b", "GUARDED"), ("d", "REQUIRED"), ("c", "ON_DEMAND")]
    assert found.frameworks == ["torch"]


def test_a_requirement_that_is_imported_must_be_installed(env):
    found = fault(env.add(addon("from PIL import Image\n", requires=["pillow>=5"])))
    assert (found.status, found.distribution) == ("broken", "addon")
    assert found.symptom == "ModuleNotFoundError: No module named 'PIL'"
    assert steps(found) == [("install", "pillow>=5")]


def test_a_package_in_a_namespace_is_followed(env):
    contents = {"space/part/__init__.py": "import gone\n", "space/other/__init__.py": "import no\n"}
    found = fault(env.add(distribution("space-part", "1.0", contents, ["torch"])))
    assert found.evidence == [f"{env.site}/space/part/__init__.py imports gone, with no condition."]


def test_an_addon_is_upgraded_past_what_its_requirement_dropped(env):
    env.add(distribution("hub", "2.0", {"hub.py": "def f(x):\n    setattr(x, 'a', sys.modules)\n"}))
    found = fault(env.add(addon("from hub import download\n", requires=["hub>=1"])))
    assert steps(found) == [("install", "addon>1.0", "hub==2.0")]


def test_the_name_of_a_package_is_never_guessed(env):
    assert steps(fault(env.add(addon("import undeclared\n")))) == []


@pytest.mark.parametrize(
    ("code", "symptom"),
    [
        ("import other.gone", "No module named 'other.gone'"),
        ("from other import gone", "cannot import name 'gone' from 'other'"),
        ("import torch._six", "No module named 'torch._six'"),
    ],
)
def test_what_another_distribution_no_longer_has(env, code, symptom):
    other = {"other/__init__.py": "from .names import *\n", "other/names.py": "kept = 1\n"}
    env.add(distribution("other", "2.0", other))
    found = fault(env.add(addon(f"from other import kept\n{code}\n", requires=["other<2"])))
    assert found.symptom.endswith(symptom)
    assert steps(found) == ([] if "torch" in code else [("install", "other<2")])


@pytest.mark.parametrize(
    ("code", "beside"),
    [
        ("import distutils, tomllib, os.path, _private", {}),
        ("import space.part", {"space/part/__init__.py": ""}),
        ("from six.moves import range", {"six.py": ""}),
        ("from lazy import anything", {"lazy.py": "def __getattr__(name): ...\n"}),
        ("import moved.sub", {"moved/__init__.py": "__path__ = elsewhere()\n"}),
        ("import p.alias", {"p/__init__.py": "sys.modules.setdefault(P + '.alias', m)\n"}),
        ("import hooked", {"a.pth": "import hook\n", "hook.py": "serve('hooked')\n"}),
        ("import p.moved", {"p/__init__.py": "", "a.pth": "import h\n", "h.py": "serve('p.')\n"}),
        ("import added", {"a.pth": "more\n", "more/added.py": ""}),
        ("import sys\nsys.path.append(here)\nimport vendored", {}),
        ("if version < 2:\n    import a\nelse:\n    import b", {}),
    ],
)
def test_imports_that_work_raise_no_alarm(env, code, beside):
    assert faults(env.add(addon(f"{code}\n", requires=["unused", "numpy<1"])).add(beside)) == []


def test_the_standard_library_is_that_of_the_environments_python(tmp_path):
    env = Env.venv(tmp_path / "env", "3.12").add(addon("import distutils\n"))
    env.add({"_virtualenv.pth": "import _virtualenv\n", "_virtualenv.py": "'distutils'"})
    assert steps(fault(env)) == [("install", "setuptools")]


def test_a_framework_fails_with_what_it_imports(env):
    record = env.site / "torch-2.5.1.dist-info/METADATA"
    write(record, record.read_text() + "Requires-Dist: sympy\n")
    write(env.site / "torch/__init__.py", "import sympy\n")
    assert steps(fault(env)) == [("install", "sympy")]
    env.add(distribution("sympy", "1.0", {"sympy/__init__.py": "import mpmath\n"}, ["mpmath"]))
    (verdict,) = judge(snapshot(read(env), driver="580.95.05"))
    assert (verdict.framework, steps(verdict.findings[0])) == ("torch", [("install", "mpmath")])


def imaging(code, name="imaging"):
    contents = {"im/__init__.py": "from .core import *\n" + "#" * 2000}
    return distribution(name, "4.8", contents | {"im/core.abi3.so": elf("c", code=code)}, ["numpy"])


@pytest.mark.parametrize(
    ("code", "numpy", "fix"),
    [
        (NUMPY_1, "2.2.6", ("install", "imaging>4.8", "numpy==2.2.6")),
        (NUMPY_2, "1.24.4", ("install", "numpy>=1.25,<2")),
        (NUMPY_1, "1.26.4", None),
        (NUMPY_2, "1.26.4", None),
        (NUMPY_2, "2.2.6", None),
        (OLD_PYBIND11, "2.2.6", None),
    ],
)
def test_a_module_must_accept_the_installed_numpy(bare, code, numpy, fix):
    found = faults(bare.numpy(numpy).add(imaging(code)))
    assert [(f.status, *steps(f)) for f in found] == ([("broken", fix)] if fix else [])


@pytest.mark.parametrize(
    ("requires", "statuses"), [("numpy", ["broken"]), ("numpy; extra == 'a'", [])]
)
def test_a_module_that_is_imported_later_counts_if_numpy_is_required(bare, requires, statuses):
    contents = {"sci/__init__.py": "", f"sci/linalg{EXT}": elf("l", code=NUMPY_1)}
    bare.numpy("2.2.6").add(distribution("sci", "1.0", contents, [requires]))
    assert [found.status for found in faults(bare)] == statuses


@pytest.mark.parametrize(("core", "statuses"), [("1.25", []), ("2.0", ["broken"])])
def test_a_spare_module_for_a_newer_numpy_is_no_fault(bare, core, statuses):
    contents = {
        "hdf/__init__.py": "",
        f"hdf/strings{EXT}": elf("s", code=NUMPY_2.replace("1.25", "2.0")),
        f"hdf/core{EXT}": elf("c", code=NUMPY_2.replace("1.25", core) + "char big[1 << 16] = {1};"),
    }
    bare.numpy("1.26.4").add(distribution("hdf", "1.0", contents, ["numpy"]))
    assert [found.status for found in faults(bare)] == statuses


@pytest.mark.parametrize("lock", ["uv.lock", "poetry.lock"])
def test_a_project_gets_no_pin_on_the_numpy_that_its_lock_holds(tmp_path, lock):
    write(tmp_path / lock)
    env = Env.venv(tmp_path / ".venv").numpy("2.2.6").add(imaging(NUMPY_1))
    assert steps(fault(env)) == [("install", "imaging>4.8")]


def test_an_addon_gets_numpy_1_unless_something_needs_2(env):
    module = {f"addon/a{EXT}": elf("a", code=NUMPY_1)}
    env.remove("numpy").numpy("2.2.6").add(addon("from . import a\n", module))
    assert steps(fault(env)) == [("install", "numpy<2")]
    env.add(distribution("scipy", "1.18", {"scipy/__init__.py": ""}, ["numpy>=2.0"]))
    assert steps(fault(env)) == [("install", "addon>1.0", "numpy==2.2.6")]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("torch/lib/libtorch_cuda.so", "torch"),
        ("nvidia/cublas/lib/libcublas.so.12", "nvidia-cublas-cu12"),
        (f"addon/a{EXT}", "addon"),
        ("addon/b.py", "addon"),
    ],
)
@pytest.mark.parametrize("damage", [os.unlink, lambda path: cut(path, 4096)])
def test_a_file_that_is_gone_or_cut_short(env, file, name, damage):
    more = {f"addon/a{EXT}": elf("a"), "addon/b.py": "x = 1\n" * 1000}
    write(env.site / "torch/__init__.py", "from torch._C import *\n")
    damage(env.add(addon("from . import a, b\n", more)).site / file)
    (found,) = [f for f in faults(env) if "is damaged" in f.summary]
    assert (found.status, found.distribution) == ("broken", name)
    assert file in found.evidence[0]
    assert found.steps[0].action == "reinstall"


def test_files_that_differ_for_a_good_reason_raise_no_alarm(env):
    more = {f"addon/a{EXT}": elf("a", code=NUMPY_2) + bytes(999), "addon/b.py": "x = 1\n" * 9}
    more |= {"addon/tests.py": "x = 1\n", f"addon/unused{EXT}": elf("unused")}
    env.add(addon("from . import a, b\n", more))
    write_all(env.site, {f"addon/a{EXT}": elf("a"), "addon/b.py": "x = 2"})
    (env.site / "addon/tests.py").unlink()
    (env.site / f"addon/unused{EXT}").unlink()
    assert faults(env) == []


def test_two_builds_for_the_cpu_may_share_files_until_one_is_removed(bare):
    bare.numpy().add(imaging("char a[9999] = {1};")).add(imaging(NUMPY_2, "imaging-headless"))
    assert faults(bare) == []
    found = fault(bare.remove("imaging"))
    assert (found.status, steps(found)) == ("broken", [("reinstall", "imaging-headless==4.8")])


def test_a_build_for_the_cpu_must_not_overwrite_one_for_the_gpu(bare):
    for_gpu, for_cpu = imaging(kernels_for(86), "imaging-gpu"), imaging("int unused;")
    found = fault(bare.add(for_gpu).add(for_cpu).numpy())
    assert found.summary.startswith("imaging 4.8 has written over the files of imaging-gpu 4.8")
    assert steps(found) == [("uninstall", "imaging"), ("reinstall", "imaging-gpu==4.8")]
    assert faults(bare.add(for_gpu)) == []


def test_a_record_that_conda_repackaged_may_list_files_that_it_dropped(bare):
    bare.numpy().add(imaging(NUMPY_2)).add({"imaging-4.8.dist-info/INSTALLER": "conda"})
    (bare.site / "im/__init__.py").unlink()
    assert faults(bare) == []


@pytest.mark.parametrize("how", ["egg-info", "path", "finder"])
def test_a_distribution_with_no_list_of_files_is_read_from_its_folder(bare, tmp_path, how):
    folder = bare.site if how == "egg-info" else tmp_path / "project"
    write_all(folder, {"im/__init__.py": "from . import k\n", f"im/k{EXT}": elf("k", code=NUMPY_1)})
    if how == "egg-info":
        bare.add({"imaging-4.8-py3.11.egg-info/top_level.txt": "im\n"})
    else:
        finder = {"e.pth": "import e\n", "e.py": f"MAPPING: dict = {{'im': '{folder}/im'}}\n"}
        bare.add(
            distribution("imaging", "4.8", finder if how == "finder" else {"e.pth": str(folder)})
        )
        about = {"top_level.txt": "im\n", "direct_url.json": '{"dir_info": {"editable": true}}'}
        write_all(bare.site / "imaging-4.8.dist-info", about)
    assert "imaging 4.8 was built for NumPy 1" in fault(bare.numpy("2.2.6")).summary


def test_only_its_own_path_shows_an_environment_with_no_gpu_package(station, bare):
    bare.numpy("2.2.6").add(imaging(NUMPY_1))
    assert station.verdict(bare.path)["framework"] == "imaging"
    assert station.verdict(bare.path.parent)["environment"] is None


def test_a_search_lists_an_environment_for_any_code_that_links_cuda(bare):
    assert read(bare.add(imaging(NUMPY_2)), is_named=False) is None
    bare.add(distribution("solver", "1.0", {f"solver{EXT}": elf("s", ("libcudart.so.12",))}))
    assert read(bare, is_named=False).sites[0].distributions[0].package.name == "solver"


def test_few_of_an_addons_files_are_watched_and_its_removal_shows(env):
    with files.recording() as before:
        read(env)
    sources = {f"addon/m{number}.py": "x = 1\n" for number in range(100)}
    env.add(addon("".join(f"import addon.m{number}\n" for number in range(100)), sources))
    with files.recording() as after:
        read(env)
    assert len(after) <= len(before) + 5
    env.remove("addon")
    assert any(files.fingerprint_of(path) != was for path, was in after.items())


def test_a_file_that_is_shared_by_hard_link_is_read_once(tmp_path):
    opened = []
    read_once = file_cache.read_once(opened.append)
    os.link(write(tmp_path / "a", "x"), tmp_path / "b")
    for path in ("a", "b"):
        read_once(str(tmp_path / path))
    assert len(opened) == 1
    read_once(str(write(tmp_path / "a", "longer")))
    assert len(opened) == 2


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_MODULES", "MAX_DISTRIBUTIONS", "MAX_SECONDS"])
def test_what_a_limit_cuts_off_is_unknown(env, monkeypatch, limit):
    env.add(addon("from . import a\n", {f"addon/a{EXT}": elf("a", code=kernels_for(86))}))
    assert faults(env) == []
    (module,) = (each for each in (deadline, reader, selection) if hasattr(each, limit))
    monkeypatch.setattr(module, limit, 0)
    assert {found.status for found in faults(env)} == {"unknown"}
