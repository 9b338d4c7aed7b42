"""The reading of `module` commands and modulefiles, compared with the real tools."""

import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_agent.variables.modules import lua, tcl
from gpufleet_agent.variables.modules.script import NotUnderstoodError
from gpufleet_agent.variables.shell import Shell
from gpufleet_agent.variables.state import ShellState
from gpufleet_proto.variables import UNKNOWABLE
from tests.support.modules import really_run, set_up
from tests.support.programs import missing
from tests.support.trees import write, write_all

TOOLS = pytest.mark.parametrize("tool", ["lmod", "tcl"])
SEEDS = range(int(os.environ.get("MODULE_SEEDS", "3")))


def in_tcl(name, more=""):
    return f"#%Module1.0\n{more}\nprepend-path LD_LIBRARY_PATH /sw/{name}/lib\n"


def in_lua(name, more=""):
    return f'{more}\nprepend_path("LD_LIBRARY_PATH", "/sw/{name}/lib")\n'


EASYBUILD_TCL = """#%Module
proc ModulesHelp { } {
    puts stderr {
Description {with braces} and a "quote
    }
}
module-whatis {Description: [not a command] $nor a variable}
set root /sw/eb
conflict eb
if { ![ is-loaded cuda/11.8 ] } {
    module load cuda/11.8
}
prepend-path	LD_LIBRARY_PATH		$root/lib
prepend-path -d " " LUA_FLAGS a
setenv	CUDA_HOME		"$root"
"""
SPACK_TCL = """#%Module1.0
## Module file created by spack
module-whatis {A package}
if {![info exists ::env(LMOD_VERSION_MAJOR)]} {
    module load zlib/1.2
} else {
    depends-on zlib/1.2
}
prepend-path --delim ":" LD_LIBRARY_PATH {/sw/spack/lib64}
append-path PYTHONPATH {/sw/spack/python}
"""
BY_HAND_TCL = """#%Module
set version [file tail [module-info name]]; set top [file join /sw hand $version]
if {[module-info mode load] && $version eq "1" || 0} then { puts stderr "hello" }
foreach part {lib lib64} { append-path LD_LIBRARY_PATH ${top}/$part }
if {[file isdirectory $env(HOME)]} { setenv CC \\
   $env(HOME)/cc } elseif {1 > 2} { setenv CC no } else { setenv CC never }
"""
EASYBUILD_LUA = """help([==[
Description ]] with "quotes
]==])
whatis([==[URL: https://example.org]==])
local root = "/sw/eblua"
conflict("eblua")
if not ( isloaded("cuda/11.8") ) then
    load("cuda/11.8")
end
depends_on("zlib/1.2")
prepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib"))
if convertToCanonical(LmodVersion()) >= convertToCanonical("8.2.8") then
    extensions("a/1,b/2")
end
setenv("CUDA_HOME", root)
-- Built with EasyBuild
"""
BY_HAND_LUA = """--[[ a long
comment ]]
local name, version = myModuleName(), myModuleVersion()
local function under(part) return "/sw/" .. name .. '/' .. version .. "/" .. part end
for _, part in ipairs({"lib", "lib64"}) do append_path("LD_LIBRARY_PATH", under(part), ":") end
local base = os.getenv("NOT_SET") or os.getenv("HOME")
if mode() == "load" and isDir(base) then LmodMessage("hello") elseif false then load("no") end
pushenv("CC", string.format("%s/%s", base, name:upper()))
"""
PLAIN = ["cuda/9.2", "cuda/11.8", "cuda/12.1", "cuda/12.10", "zlib/1.2", "zlib/1.3", "plain"]
PLAIN += [f"{name}/{v}" for name in ("link", "version", "rc") for v in (1, 2, 3)]
PLAIN += ["pre/1.0", "pre/1.0rc1", "pre/.2.0", "deep/a/1", "deep/b/1", "deep/b/2"]
TREE = {
    **{f"core/{name}": in_tcl(name) for name in PLAIN},
    "core/version/.version": '#%Module\nset ModulesVersion "2"\n',
    "core/rc/.modulerc": "#%Module\nmodule-version rc/1 default\nmodule-version /2 stable\n",
    "core/.modulerc": "#%Module\nmodule-alias gpu cuda/12.1\n",
    "core/eb/1": EASYBUILD_TCL,
    "core/spack/1-abcdefg": SPACK_TCL,
    "core/hand/1": BY_HAND_TCL,
    "core/shares/1": in_tcl("zlib/1.2", "append-path LD_LIBRARY_PATH /sw/plain/lib"),
    "core/needs/1": in_tcl("needs", "prereq zlib"),
    "core/clash/1": in_tcl("clash", "conflict cuda"),
    "core/orphan/1": in_tcl("orphan", "module load gone/1"),
    **{f"core/gcc/{v}": in_tcl(f"gcc/{v}", f"module use $env(HOME)/gcc{v}") for v in (1, 2)},
    **{f"gcc{v}/mpi/4": in_tcl(f"gcc{v}/mpi") for v in (1, 2)},
    "gcc1/only/1": in_tcl("only"),
    "other/cuda/10.0": in_tcl("other/cuda"),
    "core/eblua/1.lua": EASYBUILD_LUA,
    "core/handlua/1.lua": BY_HAND_LUA,
    **{f"core/luarc/{v}.lua": in_lua(f"luarc/{v}") for v in (1, 2)},
    "core/luarc/.modulerc.lua": 'module_version("luarc/1", "default")',
    **{f"core/{name}/1.lua": in_lua(name, 'family("blas")') for name in ("mkl", "blis")},
    "core/sticky/1.lua": in_lua("sticky", 'add_property("lmod", "sticky")'),
}
NAMES = ["cuda", "cuda/11.8", "cuda/12", "zlib", "zlib/1.2", "plain", "link", "version", "rc"]
NAMES += ["rc/stable", "gpu", "pre", "deep", "eb", "spack", "hand", "shares", "needs", "clash"]
NAMES += ["orphan", "gone", "gcc/1", "gcc/2", "mpi", "only", "eblua", "handlua", "luarc", "mkl"]
NAMES += ["blis", "sticky"]
SCRIPTS = [
    "module load link version rc; module add pre gpu; module load deep; module load deep/a",
    "module load cuda/12 rc/stable hand spack; module rm spack",
    "module load eb; module unload eb",
    "module load cuda/11.8; module load cuda; module swap cuda cuda/9.2",
    "module use ~/other; ml cuda; ml -cuda plain",
    "module load plain gone zlib || export CC=failed; module load orphan",
    "module load zlib/1.2 plain shares; module unload zlib",
    "module load needs; module load cuda; module load clash",
    "module load gcc/1; module load mpi only; module switch gcc/1 gcc/2",
    "module load eblua handlua luarc mkl blis sticky; module unload eblua",
    "export CC=old; module load handlua sticky cuda; module purge",
    "if command -v module >/dev/null; then module load cuda 2>/dev/null; fi; module list",
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = write_all(tmp_path_factory.mktemp("modules"), TREE)
    (folder / "core/link/default").symlink_to("1")
    return folder


def read(home, script):
    values = {"HOME": str(home), "PWD": str(home), "PATH": "/usr/bin:/bin"}
    shell = Shell(ShellState(values, set(values)))
    shell.source(str(write(home / "script.sh", script)))
    return shell.state


def assert_agrees(home, tool, commands, *, may_give_up=False):
    state = read(home, f"export MODULEPATH=~/core\n{set_up(tool)}{commands}")
    if may_give_up and state.doubts:
        return
    real = really_run(home / "script.sh", home)
    for name in ("LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_HOME", "CC"):
        assert state.environment().get(name, "") == real.get(name, ""), (commands, state.doubts)
    loaded = set(filter(None, real.get("LOADEDMODULES", "").replace("default", "1").split(":")))
    assert {module.name for module in state.modules.loaded} == loaded, commands


@TOOLS
@pytest.mark.parametrize("script", SCRIPTS)
def test_commands_read_as_the_real_tool_runs_them(home, tool, script):
    assert_agrees(home, tool, script)


@TOOLS
@pytest.mark.parametrize("seed", SEEDS)
def test_random_commands_read_as_the_real_tool_runs_them(home, tool, seed):
    chance = random.Random(seed)
    names = chance.sample(NAMES, 6)
    forms = ["load {}"] * 5 + ["load {} {}"] * 2 + ["unload {}"] * 3
    forms += ["switch {} {}", "purge", "use ~/other", "use -a ~/other"]
    lines = (chance.choice(forms).format(*chance.sample(names, 2)) for _ in range(6))
    assert_agrees(home, tool, "; ".join(f"module {line}" for line in lines), may_give_up=True)


def test_debians_profile_gives_the_module_path(tmp_path):
    if not os.path.exists("/etc/profile.d/lmod.sh"):
        missing("Debian's Lmod")
    state = read(tmp_path, ". /etc/profile.d/lmod.sh")
    real = really_run(tmp_path / "script.sh", tmp_path)["MODULEPATH"]
    ours = [folder.rstrip("/") for folder in state.values["MODULEPATH"].split(":")]
    assert (ours, state.doubts) == ([folder.rstrip("/") for folder in real.split(":")], [])


@pytest.mark.parametrize(
    ("name", "code", "why"),
    [
        ("1.lua", '\nsetenv("A", subprocess("touch ~/ran"))', "line 2 of {}"),
        ("1.lua", "\n\nwhile true do end", "line 3 of {}"),
        ("1.lua", 'execute{cmd="touch ~/ran", modeA={"load"}}', "line 1 of {}"),
        ("1.lua", "local function f() f() f() end\nf()", "line 1 of {}"),
        ("1.lua", 'local a = "a"\n' + "a = a .. a\n" * 60, "line 16 of {}"),
        ("1.lua", "-- a comment\n" * 30_000, "{}: larger than"),
        ("1.lua", 'load("odd/1")', "{} loads itself"),
        ("1", "#%Module\nif {1} {\n\n  set a [exec touch ~/ran]\n}", "line 4 of {}"),
        ("1", "#%Module\nputs stdout {export LD_LIBRARY_PATH=/a}", "line 2 of {}"),
        ("1", "\ufeff#%Module\n", "{} starts with a byte order mark"),
        ("1", "#%Module\n\nset a {never closed", "line 3 of {}"),
        ("1", "#%Module\nsource $ModulesCurrentModulefile", "line 2 of {}"),
    ],
    ids=range(12),
)
def test_what_is_not_understood_is_unknowable_and_named(tmp_path, name, code, why):
    path = write(tmp_path / "core/odd" / name, code)
    state = read(tmp_path, f"{set_up('lmod')}module use ~/core\nmodule load odd")
    assert UNKNOWABLE in state.environment()["LD_LIBRARY_PATH"]
    assert state.doubts[0].startswith(f"line 3 of {tmp_path}/script.sh")
    assert why.format(path) in state.doubts[0]
    assert not (tmp_path / "ran").exists()


@given(st.data())
def test_a_damaged_modulefile_is_read_or_not_understood(data):
    samples = [(lua, EASYBUILD_LUA), (lua, BY_HAND_LUA), (tcl, EASYBUILD_TCL), (tcl, BY_HAND_TCL)]
    reader, code = data.draw(st.sampled_from(samples))
    start = data.draw(st.integers(0, len(code)))
    code = code[:start] + data.draw(st.text('{}[]()"$\\\n=.,:!a1 ')) + code[start + 2 :]
    try:
        reader.follow(code, "/file", lambda _name, _arguments: "1")
    except NotUnderstoodError as error:
        line = int(str(error).split()[1])
        assert 1 <= line <= code.count("\n") + 1
