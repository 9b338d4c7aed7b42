"""Packages with no GPU code, which an add-on fails with."""

import pytest

from gpufleet_agent.system import files
from gpufleet_compat.judge.snapshot import judge
from tests.agent.scanning.test_distributions import (
    EXT,
    NUMPY_1,
    addon,
    fault,
    faults,
    imaging,
    read,
    steps,
)
from tests.support.snapshots import snapshot
from tests.support.trees import Env, distribution, elf, write

OLD_EXT = EXT.replace("311", "310")
USES_IT = addon("import im.image\n", requires=["imaging"])


@pytest.fixture
def env(tmp_path):
    return Env.venv(tmp_path / "env").torch().pip_cuda().numpy().add(USES_IT)


def package(more, code="from . import core\n"):
    """As in Pillow, only a submodule loads the compiled code."""
    return distribution("imaging", "4.8", {"im/__init__.py": "", "im/image.py": code, **more})


def with_bundled(*needed):
    return {
        f"im/core{EXT}": elf("core", ("libgui-1a.so",), rpath="$ORIGIN/../im.libs"),
        "im.libs/libgui-1a.so": elf("libgui-1a.so", needed),
    }


def test_a_library_that_the_system_lacks(env, tmp_path):
    (verdict,) = judge(snapshot(read(env.add(package(with_bundled("libabsent.so.1"))))))
    (found,) = verdict.findings
    assert (verdict.framework, verdict.status, found.distribution) == ("torch", "broken", "imaging")
    assert found.symptom.startswith("ImportError: libabsent.so.1: cannot open")
    write(tmp_path / "lib/libabsent.so.1", elf("libabsent.so.1"))
    write(env.path / "bin/activate", f"export LD_LIBRARY_PATH={tmp_path}/lib")
    assert faults(env) == []


def test_a_version_that_the_systems_glibc_lacks(env):
    # Only a program is linked with the real C library.
    module = elf("core", code="int main() {}", executable=True)
    assert faults(env.add(package({f"im/core{EXT}": module}))) == []
    found = fault(env.add(package({f"im/core{EXT}": module.replace(b"GLIBC_2.", b"GLIBC_9.")})))
    assert found.cause == "system-library"
    assert "needs GLIBC_9." in found.summary


@pytest.mark.parametrize(
    "code", ["", "try:\n    from . import core\nexcept ImportError:\n    pass\n"]
)
@pytest.mark.parametrize("suffix", [EXT, OLD_EXT])
def test_a_module_that_no_import_needs_raises_no_alarm(env, code, suffix):
    module = {f"im/core{suffix}": elf("core", ("libabsent.so.1",))}
    assert faults(env.add(package(module, code))) == []


def test_a_library_that_was_relied_on_is_watched(env):
    library = write(env.path / "lib/libgl.so.1", elf("libgl.so.1"))
    with files.recording() as watched:
        read(env.add(package(with_bundled("libgl.so.1"))))
    assert str(library) in watched


def test_a_bundled_library_that_is_gone(env):
    (env.add(package(with_bundled())).site / "im.libs/libgui-1a.so").unlink()
    assert fault(env).summary == "imaging 4.8 is damaged: libgui-1a.so is gone."


@pytest.mark.parametrize(
    "code", ["from . import core\n", "if __IM_SETUP__:\n    pass\nelse:\n    import im.core\n"]
)
def test_a_wheel_for_another_python(env, code):
    contents = {f"im/core{OLD_EXT}": elf("core"), "im/core/__init__.pyi": ""}
    found = fault(env.add(package(contents, code)))
    assert found.summary == "imaging 4.8 was built for Python 3.10, and this is 3.11."
    assert steps(found) == [("reinstall", "imaging==4.8")]


@pytest.mark.parametrize("other", ["im/core.py", f"im/core{EXT}", "im/core.abi3.so"])
def test_a_module_for_another_python_may_have_one_beside_it(env, other):
    content = "" if other.endswith(".py") else elf("core")
    assert faults(env.add(package({f"im/core{OLD_EXT}": elf("core"), other: content}))) == []


def test_a_framework_fails_with_a_requirement_built_for_numpy_1(env):
    record = env.remove("addon").site / "torch-2.5.1.dist-info/METADATA"
    write(record, record.read_text() + "Requires-Dist: imaging\n")
    (verdict,) = judge(snapshot(read(env.remove("numpy").numpy("2.2.6").add(imaging(NUMPY_1)))))
    assert (verdict.framework, verdict.status) == ("torch", "broken")


@pytest.mark.parametrize(("name", "count"), [("kept", 0), ("dropped", 1)])
def test_names_that_only_a_plug_in_would_make_do_not_count(env, name, count):
    choice = (
        'if backend == "a":\n    from .a import *\nelif backend == "b":\n    from .b import *\n'
    )
    choice += "else:\n    globals().update(plug_in())\nkept.__module__ = __name__\n"
    backends = {"keras/__init__.py": choice, "keras/a.py": "", "keras/b.py": "kept = 1\n"}
    env.remove("addon").add(distribution("keras", "3.0", backends))
    env.add(distribution("hub", "1.0", {"hub.py": f"from keras import {name}\n"}, ["keras"]))
    assert len(faults(env)) == count
