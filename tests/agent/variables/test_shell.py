"""The shell interpreter's results, compared with real bash's."""

import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_agent.layouts import identify
from gpufleet_agent.variables import variable_sources
from gpufleet_agent.variables.shell import Shell
from gpufleet_agent.variables.state import ShellState
from gpufleet_compat.model.launches import Launch
from gpufleet_proto.scan_pb2 import Account
from gpufleet_proto.variables import UNKNOWABLE
from tests.support.programs import require
from tests.support.trees import Env, write

KNOWABLE = [
    "export LD_LIBRARY_PATH=/a:$LD_LIBRARY_PATH",
    'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH}:/with space"',
    "export LD_LIBRARY_PATH=/b${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}",
    'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/c"',
    "export LD_LIBRARY_PATH=${NOT_SET:-/default}/lib",
    "CUDA_HOME=/usr/local/cuda-11.8; export LD_LIBRARY_PATH=$CUDA_HOME/lib64:$LD_LIBRARY_PATH",
    "LD_LIBRARY_PATH=/not-exported-by-itself",
    "LD_LIBRARY_PATH=/d; export LD_LIBRARY_PATH",
    "export LD_LIBRARY_PATH+=:/e",
    "export LD_LIBRARY_PATH=~/cuda/lib64:~/lib",
    "export LD_LIBRARY_PATH='${HOME}/literal'",
    "declare -x LD_LIBRARY_PATH=/f",
    "P=/p; export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$P/lib/",
    "P=/p; LD_LIBRARY_PATH=$P/a:$P/b:$HOME/c; export LD_LIBRARY_PATH",
    "export LD_LIBRARY_PATH=/usr/local/cuda/lib64\\\n:/continued",
    "unset LD_LIBRARY_PATH",
    "# export LD_LIBRARY_PATH=/comment",
    "LD_LIBRARY_PATH=/for-one-command true",
    "( export LD_LIBRARY_PATH=/subshell )",
    "alias cuda='export LD_LIBRARY_PATH=/alias'",
    "never() { export LD_LIBRARY_PATH=/never-called; }",
    'add() { export LD_LIBRARY_PATH="$1:$LD_LIBRARY_PATH"; }; add /called',
    'if [ -d "$HOME" ]; then export LD_LIBRARY_PATH=/yes; else export LD_LIBRARY_PATH=/no; fi',
    "if [ -d /nonexistent ]; then export LD_LIBRARY_PATH=/no; elif true; "
    "then export LD_LIBRARY_PATH=/elif; fi",
    '[ -z "$LD_LIBRARY_PATH" ] && export LD_LIBRARY_PATH=/first || export '
    "LD_LIBRARY_PATH=/or:$LD_LIBRARY_PATH",
    '[[ ":$LD_LIBRARY_PATH:" != *":/a:"* ]] && export LD_LIBRARY_PATH=/a:$LD_LIBRARY_PATH',
    "if ! [[ -n $NOT_SET || ! -d /nonexistent ]]; then export LD_LIBRARY_PATH=/no; fi",
    'case ":$LD_LIBRARY_PATH:" in *:/b:*) ;; *) export LD_LIBRARY_PATH=/b:$LD_LIBRARY_PATH ;; esac',
    "for one in /x /y; do export LD_LIBRARY_PATH=$one:$LD_LIBRARY_PATH; done",
    'for file in "$HOME"/parts/*.sh; do . "$file"; done',
    "source ~/parts/one.sh",
    "if [ -f ~/parts/one.sh ]; then . ~/parts/one.sh; fi",
    "[[ -r ~/parts/one.sh && -d ~ ]] && export LD_LIBRARY_PATH=/both",
    '[ -d ~ ] && [ ! -e ~/"no such" ] && export LD_LIBRARY_PATH=/home',
    '[ -s "$HOME/parts/one.sh" -a -d ${HOME}/parts ] && export LD_LIBRARY_PATH=/by-variable',
    '[ -f "~/parts/one.sh" ] || export LD_LIBRARY_PATH=/quoted-tilde',
    '[ "$HOME" = ~ ] && test -d ~/parts && export LD_LIBRARY_PATH=/same',
    "[ -f parts/one.sh ] && export LD_LIBRARY_PATH=/relative",
    "[ -d ~root ] && export LD_LIBRARY_PATH=~root/lib:~no-such-user/lib",
    "for one in $HOME/p*/*.sh; do export LD_LIBRARY_PATH=$one:$LD_LIBRARY_PATH; done",
    "export LD_LIBRARY_PATH=$(dirname /opt/cuda/bin)/lib:`echo /ticks`",
    'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH#/a:}"',
    'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH%:*}"',
    'eval "export LD_LIBRARY_PATH=/evaluated"',
    "export A=1 LD_LIBRARY_PATH=/second \\\n  B=2",
    "cd ~/parts; source ./one.sh; cd",
    "pushd ~/parts >/dev/null; export LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH; popd >/dev/null",
    "cd parts && [ -f one.sh ] && export LD_LIBRARY_PATH=$(pwd)/lib; cd - >/dev/null",
    "cd /nonexistent || export LD_LIBRARY_PATH=$PWD/stayed",
    "set -a; LD_LIBRARY_PATH=/all-exported; set +a",
    "if ([ -d ~ ] || exit) && ! (cd /nonexistent); then export LD_LIBRARY_PATH=/subshells; fi",
    "builtin source ~/parts/one.sh",
    "cat > /dev/null <<EOF\nexport LD_LIBRARY_PATH=/here-document\nEOF",
]
UNKNOWABLE_SCRIPTS = [
    "module load cuda/11.8",
    "ml CUDA",
    'export $(grep -v "^#" ~/.env | xargs)',
    'cd "$(some-tool --where)" && . ./setup.sh',
    "read -r LD_LIBRARY_PATH < ~/folders",
    "export LD_LIBRARY_PATH=$(find /opt -name lib64 | head -1)",
    'eval "$(some-tool env)"',
    'source "$(some-tool --where)/setup.sh"',
    "if some-tool; then export LD_LIBRARY_PATH=~/cuda; fi",
    "while read folder; do export LD_LIBRARY_PATH=$folder; done < ~/folders",
]
HARMLESS = [
    'eval "$(pyenv init -)"',
    '__conda_setup="$(/opt/conda/bin/conda shell.bash hook)"\nif [ $? -eq 0 ]; '
    'then eval "$__conda_setup"; fi',
    'if some-tool; then alias ll="ls -l"; fi',
    'export SECRET="$(pass show key)"',
    "export $(dbus-launch)",
    "[ -f ~/.missing ] && . ~/.missing",
    '[ -x /usr/bin/env ] && eval "$(SHELL=/bin/sh lesspipe)"',
    'test -r ~/.dircolors && eval "$(dircolors -b ~/.dircolors)" || eval "$(dircolors -b)"',
    'export NVM_DIR="$HOME/.nvm"; [ -s "$NVM_DIR/nvm.sh" ] && \\. "$NVM_DIR/nvm.sh"',
    'eval "$(fnm env)"; eval "$(mise activate bash)"; source <(kubectl completion bash)',
]


def read(home, script, find_module=lambda _name: None):
    shell = Shell(ShellState({"HOME": str(home), "PWD": str(home)}, {"HOME"}), find_module)
    shell.source(str(write(home / "script.sh", script)))
    return shell.state


def assert_agrees_with_bash(home, script):
    write(
        home / "parts/one.sh",
        "export LD_LIBRARY_PATH=/sourced:$LD_LIBRARY_PATH\nreturn\nunset LD_LIBRARY_PATH",
    )
    ours = read(home, script).environment().get("LD_LIBRARY_PATH")
    command = [require("bash"), "--norc", "-c", f". {home}/script.sh; printenv LD_LIBRARY_PATH"]
    real = subprocess.run(
        command,
        env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
        cwd=home,
        capture_output=True,
        text=True,
    )
    assert ours == (real.stdout[:-1] if real.returncode == 0 else None), script


@pytest.mark.parametrize("script", KNOWABLE)
def test_each_idiom_reads_as_bash_runs_it(tmp_path, script):
    assert_agrees_with_bash(tmp_path, script)


@pytest.mark.parametrize("seed", range(40))
def test_random_scripts_read_as_bash_runs_them(tmp_path, seed):
    assert_agrees_with_bash(tmp_path, "\n".join(random.Random(seed).choices(KNOWABLE, k=6)))


@pytest.mark.parametrize("script", UNKNOWABLE_SCRIPTS)
def test_an_unknowable_value_is_marked_with_its_line(tmp_path, script):
    write(tmp_path / "cuda/libcudnn.so.9")
    state = read(tmp_path, f"export LD_LIBRARY_PATH=/known\n{script}")
    assert UNKNOWABLE in state.environment()["LD_LIBRARY_PATH"]
    assert state.doubts[0].startswith(f"line 2 of {tmp_path}/script.sh")


@pytest.mark.parametrize("script", HARMLESS)
def test_everyday_start_up_code_raises_no_doubt(tmp_path, script):
    state = read(tmp_path, script)
    assert (state.environment(), state.doubts) == ({}, [])


def test_the_install_guides_way_to_find_cudnn_is_followed_without_running_python(tmp_path):
    module = write(tmp_path / "nvidia/cudnn/__init__.py").parent
    script = """
CUDNN_PATH=$(dirname $(python -c "import nvidia.cudnn;print(nvidia.cudnn.__file__)"))
export LD_LIBRARY_PATH=$CUDNN_PATH/lib"""
    state = read(tmp_path, script, {"nvidia.cudnn": str(module)}.get)
    assert state.environment() == {"LD_LIBRARY_PATH": f"{module}/lib"}


def test_scripts_that_never_end_are_cut_off_and_nothing_in_them_runs(tmp_path):
    growing = "A=x\n" + "A=$A$A\n" * 60
    state = read(
        tmp_path,
        f"touch ~/ran; B=$(touch ~/ran)\n{growing}f() {{ f; f; f; f; f; }}; f\n. ~/script.sh",
    )
    assert "too long to follow" in state.doubts[-1]
    assert not (tmp_path / "ran").exists()


@given(
    st.lists(
        st.sampled_from(
            [
                *"$(){}[]\"'`;&|=\\\n #*~",
                "if ",
                "fi",
                "export ",
                "LD_LIBRARY_PATH",
                "case ",
                "for ",
                "eval ",
                ". ",
            ]
        )
    )
)
def test_any_text_can_be_read(tmp_path_factory, pieces):
    state = read(tmp_path_factory.getbasetemp() / "any", "".join(pieces))
    assert set(state.environment()) <= {"LD_LIBRARY_PATH", "PATH"}


def library_path_after_login(folder, shell="/bin/bash"):
    env = Env(folder / "env") if (folder / "env").exists() else Env.venv(folder / "env")
    account = Account(name="user", home=str(folder / "home"), shell=shell, host_root=str(folder))
    launch = Launch(variable_sources(identify(str(env.path), account.home), account, []))
    return launch.variables.get("LD_LIBRARY_PATH"), launch


def test_login_files_are_read_in_order_and_each_once(tmp_path):
    def prepending(entry):
        return f"export LD_LIBRARY_PATH={entry}:$LD_LIBRARY_PATH\n"

    write(tmp_path / "etc/environment", 'LD_LIBRARY_PATH="/environment"\nSECRET=1\n')
    write(tmp_path / "etc/profile.d/cuda.sh", prepending("/profile.d"))
    write(tmp_path / "etc/profile.d/other.sh", 'eval "$(some-tool)"')
    write(tmp_path / "home/.bash_profile", prepending("/bash_profile") + ". ~/.bashrc")
    write(tmp_path / "home/.profile", prepending("/hidden-by-bash_profile"))
    write(
        tmp_path / "home/.bashrc",
        "case $- in *i*) ;; *) return;; esac\nexport SECRET=1\n" + prepending("/bashrc"),
    )
    value, launch = library_path_after_login(tmp_path)
    assert value == "/bashrc:/bash_profile:/profile.d:/environment"
    assert launch.origin_of("LD_LIBRARY_PATH", "/profile.d") == f"{tmp_path}/etc/profile.d/cuda.sh"
    assert "SECRET" not in launch.variables


def test_each_shell_has_its_own_files(tmp_path):
    write(tmp_path / "home/.zshrc", "setopt autocd\nexport LD_LIBRARY_PATH=/zsh")
    write(tmp_path / "home/.cshrc", "setenv LD_LIBRARY_PATH /csh")
    values = [
        library_path_after_login(tmp_path, shell)[0]
        for shell in ("/bin/bash", "/bin/zsh", "/bin/tcsh")
    ]
    assert values == [None, "/zsh", UNKNOWABLE]


def test_a_conda_activation_at_login_gives_conda_prefix_its_value(tmp_path):
    base = tmp_path / "home/miniconda3"
    (base / "envs/tf").mkdir(parents=True)
    hook = f"""__conda_setup="$('{base}/bin/conda' 'shell.bash' 'hook' 2> /dev/null)"\n"""
    cases = {"": base, "conda activate tf": base / "envs/tf", "conda activate gone": UNKNOWABLE}
    for line, prefix in cases.items():
        write(tmp_path / "home/.bashrc", f"{hook}{line}\nexport LD_LIBRARY_PATH=$CONDA_PREFIX/lib")
        assert library_path_after_login(tmp_path)[0] == f"{prefix}/lib"


@pytest.mark.parametrize(
    "maker", [["venv", "--without-pip"], ["uv", "venv", "-q", "--relocatable"]]
)
@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ("", None),
        ("[ -f ~/cuda.sh ] && source ~/cuda.sh", "/old"),
        ("if true; then . ~/cuda.sh; fi", "/old"),
        ("use_cuda /from-bashrc", "/from-bashrc"),
        ("export LD_LIBRARY_PATH=$PWD/lib", f"{UNKNOWABLE}/lib"),
    ],
)
def test_any_line_added_to_a_real_activate_script_counts(tmp_path, maker, added, expected):
    subprocess.run([sys.executable, "-m", *maker, tmp_path / "env"], check=True)
    write(tmp_path / "home/cuda.sh", "export LD_LIBRARY_PATH=/old")
    write(tmp_path / "home/.bashrc", "use_cuda() { export LD_LIBRARY_PATH=$1; }")
    with (tmp_path / "env/bin/activate").open("a") as script:
        script.write(f"\n{added}\n")
    value, launch = library_path_after_login(tmp_path)
    assert value == expected
    assert launch.variables["PATH"].startswith(f"{tmp_path}/env/bin:")
    assert UNKNOWABLE not in launch.variables["PATH"]
