"""What was not read is never ok, and what could not matter raises no doubt."""

import random
from pathlib import Path

import pytest

from gpufleet_agent.scanning.environment_reader import read_environment
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.judge.stack import RULES_FAILED
from gpufleet_proto.facts_pb2 import Probe, Snapshot
from gpufleet_proto.scan_pb2 import Account
from tests.support.snapshots import READ, UNREADABLE, gpu, snapshot
from tests.support.trees import (
    Env,
    cuda_files,
    cudnn_files,
    cudnn_wheel,
    elf,
    toolkit,
    working_env,
    write,
    write_all,
)

ORDINARY_BASHRC = """
case $- in *i*) ;; *) return;; esac
[ -x /usr/bin/env ] && eval "$(SHELL=/bin/sh lesspipe)"
test -r ~/.dircolors && eval "$(dircolors -b ~/.dircolors)" || eval "$(dircolors -b)"
if [ -f ~/.bash_aliases ]; then . ~/.bash_aliases; fi
__conda_setup="$('/opt/conda/bin/conda' 'shell.bash' 'hook' 2> /dev/null)"
if [ $? -eq 0 ]; then eval "$__conda_setup"; else export PATH="/opt/conda/bin:$PATH"; fi
export NVM_DIR="$HOME/.nvm"
[ -s "$NVM_DIR/nvm.sh" ] && \\. "$NVM_DIR/nvm.sh"
command -v pyenv >/dev/null || export PATH="$HOME/.pyenv/bin:$PATH"
eval "$(pyenv init -)"
export PATH="$(go env GOPATH)/bin:$PATH"
if command -v mujoco; then export LD_LIBRARY_PATH=~/mujoco/bin:$LD_LIBRARY_PATH; fi
if command -v tools; then export PYTHONPATH=~/tools:$PYTHONPATH; fi
export LD_PRELOAD=$(pkg-config --variable=libdir libtcmalloc)/libtcmalloc.so.4
"""


def facts_of(env, bashrc=""):
    home = env.path.parent
    write(home / ".bashrc", bashrc)
    account = Account(name="user1", home=str(home), shell="/bin/bash", host_root=str(home))
    facts = snapshot(read_environment(str(env.path), account, []), driver="580.95.05")
    facts.system.glibc_version, facts.host.architecture = "2.36", "x86_64"
    facts.host.probe.CopyFrom(READ)
    facts.host.cpu_flags_probe.CopyFrom(READ)
    facts.host.cpu_flags.extend(["sse4_2", "avx", "avx2", "fma"])
    return facts


def verdict_on(env, bashrc=""):
    (verdict,) = judge(facts_of(env, bashrc))
    return verdict


@pytest.mark.parametrize(
    "script",
    [
        "module load cudnn",
        "export LD_LIBRARY_PATH=$(find /opt -name lib64):$LD_LIBRARY_PATH",
        "export LD_PRELOAD=$(some-tool)",
        "export LD_PRELOAD=$(some-tool)/libcudnn.so.9",
    ],
)
def test_an_unread_part_ahead_of_a_good_library_is_unknown(tmp_path, script):
    verdict = verdict_on(working_env(tmp_path / "env"), script)
    assert verdict.status == "unknown"
    assert any(".bashrc" in line or "LD_PRELOAD" in line for line in verdict.findings[0].evidence)


def test_an_unread_part_behind_what_is_found_is_no_doubt(tmp_path):
    by_rpath = Env.venv(tmp_path / "torch").torch().pip_cuda()
    # cuDNN opens its own parts, and a RUNPATH comes after LD_LIBRARY_PATH.
    assert "libcudnn_graph" in verdict_on(by_rpath, "module load cudnn").findings[0].summary
    write_all(by_rpath.site / "nvidia/cudnn/lib", cudnn_files("9.3.0", rpath="$ORIGIN"))
    assert verdict_on(by_rpath, "module load cudnn").status == "ok"
    cuda = toolkit(tmp_path / "cuda", "12.5")
    write_all(cuda / "lib64", cudnn_files("9.3.0"))
    script = f"module load gcc\nexport LD_LIBRARY_PATH={cuda}/lib64:$LD_LIBRARY_PATH"
    assert verdict_on(working_env(tmp_path / "tf"), script).status == "ok"


def test_ordinary_start_up_files_raise_no_doubt(tmp_path):
    write(tmp_path / ".bash_profile", "if [ -f ~/.bashrc ]; then . ~/.bashrc; fi")
    write_all(tmp_path / "cuda", cuda_files("12.5"))
    skeleton = Path("/etc/skel/.bashrc")
    script = (skeleton.read_text() if skeleton.exists() else "") + ORDINARY_BASHRC
    script += "export LD_LIBRARY_PATH=~/cuda:$LD_LIBRARY_PATH"
    verdict = verdict_on(working_env(tmp_path / "env"), script)
    assert verdict.status == "ok"
    assert verdict.libraries["libcudart.so.12"] == f"{tmp_path}/cuda/libcudart.so.12"


def test_a_preloaded_cudnn_wins_over_every_search_path(tmp_path):
    old = write_all(tmp_path / "old", cudnn_files("9.0.0"))
    (old / "libcudnn.so").symlink_to("libcudnn.so.9")
    script = f"export LD_PRELOAD={old}/libcudnn.so:{old}/libcudnn_graph.so.9"
    verdict = verdict_on(Env.venv(tmp_path / "env").torch().pip_cuda(), script)
    assert (verdict.status, verdict.cudnn_version) == ("broken", "9.0.0")
    assert f"out of LD_PRELOAD, in {tmp_path}/.bashrc" in verdict.findings[0].fix


def test_another_major_that_is_preloaded_matters_only_to_what_links_cudnn(tmp_path):
    old = write_all(tmp_path / "old", cudnn_files("8.9.7"))
    script = f"export LD_PRELOAD={old}/libcudnn.so.8"
    assert verdict_on(working_env(tmp_path / "tf"), script).status == "ok"
    assert verdict_on(Env.venv(tmp_path / "torch").torch().pip_cuda(), script).status == "unknown"


def test_a_folder_past_the_limit_is_a_doubt(tmp_path, monkeypatch):
    monkeypatch.setattr("gpufleet_agent.libraries.folders.MAX_FOLDERS", 30)
    old = write_all(tmp_path / "old", cudnn_files("9.0.0"))
    path = ":".join([*(f"/nowhere/{number}" for number in range(30)), str(old)])
    verdict = verdict_on(working_env(tmp_path / "env"), f"export LD_LIBRARY_PATH={path}")
    assert verdict.status == "unknown"


def test_an_environment_with_no_python_is_unknown(tmp_path):
    env = working_env(tmp_path / "env")
    (env.path / "bin/python").unlink()
    assert verdict_on(env).status == "unknown"


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """Snapshots by name, each broken in one way that a different rule finds."""
    home = tmp_path_factory.mktemp("home").resolve()
    cuda = toolkit(home / "cuda", "11.2")
    write_all(cuda / "lib64", cudnn_files("8.6.0", "11.2"))
    old = write_all(home / "old", cudnn_files("9.0.0"))
    other = write_all(home / "other", cudnn_files("9.3.0", "11.8"))
    driver = write(home / "driver/libcuda.so.1", elf("libcuda.so.1")).parent
    tf_2_10 = {"cuda": "11.2", "cudnn": "8.1.0", "reaches": (), "targets": ("sm_80",)}
    write(home / ".local/lib/python3.10/site-packages/numpy/version.py", 'version = "2.1.0"')
    gone = working_env(home / "gone")
    (gone.path / "bin/python").unlink()
    (gone.path / "bin/python").symlink_to(home / "nowhere")
    good = working_env(home / "good")
    cases = {
        "old cuDNN": facts_of(working_env(home / "a").add(cudnn_wheel("9.1.0.70"))),
        "shadowed": facts_of(good, f"export LD_LIBRARY_PATH={old}"),
        "preloaded": facts_of(good, f"export LD_PRELOAD={old}/libcudnn_graph.so.9"),
        "other CUDA": facts_of(good, f"export LD_LIBRARY_PATH={other}"),
        "no cuDNN": facts_of(working_env(home / "b").remove("nvidia-cudnn-cu12")),
        "no numpy": facts_of(working_env(home / "c").remove("numpy")),
        "no Python": facts_of(gone),
        "no link": facts_of(
            Env.venv(home / "d").tensorflow("2.10.1", **tf_2_10),
            f"export LD_LIBRARY_PATH={cuda}/lib64:{driver}",
        ),
        "user's numpy": facts_of(
            Env.conda(home / "e").tensorflow("2.10.1", **tf_2_10).conda_cuda("11.2", "8.1.0"),
            f"export LD_LIBRARY_PATH={home}/e/lib",
        ),
        "torch, no CUDA": facts_of(Env.venv(home / "f").torch()),
        "old jaxlib": facts_of(Env.venv(home / "g").jax(jaxlib="0.4.20").pip_cuda()),
        "old ptxas": facts_of(Env.venv(home / "h").jax().pip_cuda()),
        "no AVX": facts_of(good),
    }
    del cases["no AVX"].host.cpu_flags[:]
    cases["old ptxas"].gpus[0].CopyFrom(gpu("RTX 5090", "12.0"))
    return cases


def unread(subject, *cleared):
    subject.probe.CopyFrom(UNREADABLE)
    for name in cleared:
        subject.ClearField(name)


def blanks(facts):
    """Return a name and a function for each fact, which blanks it as if it could not be read."""

    def cleared(message, *names):
        return [(name, lambda name=name: message.ClearField(name)) for name in names]

    def failed(message, *names):
        return [(getattr(message, "path", "system"), lambda: unread(message, *names))]

    host, (environment,) = facts.host, facts.environments
    edits = [("flags", lambda: (host.cpu_flags_probe.Clear(), host.ClearField("cpu_flags")))]
    edits += cleared(host, "architecture") + cleared(facts.system, "glibc_version")
    edits += cleared(environment, "python_version")
    edits += failed(facts.system, "cache", "folders", "toolkits")
    libraries = [environment.interpreter, *environment.preloads]
    for site in environment.sites:
        edits += failed(site, "packages") if site.role != site.OWN else []
        for package in site.packages:
            if package.name in ("numpy", "protobuf", "jaxlib"):
                edits.append((package.name, lambda p=package: setattr(p, "version", "unknown")))
        for build in site.builds:
            edits += failed(build) + cleared(build, "version", "uses_cuda", "entry_points")
            edits += cleared(build, "cuda_version", "cudnn_version", "minimum_jaxlib", "sass")
            libraries += build.entry_points
    for folder in environment.folders:
        edits += failed(folder, "libraries") if folder.libraries else []
        edits += [blank for part in folder.compiler_parts for blank in cleared(part, "version")]
        libraries += folder.libraries
    for library in libraries:
        edits += failed(library, "needed", "rpath", "runpath", "version", "built_for_cuda")
        edits += cleared(library, "version", "built_for_cuda")
    return edits


def statuses_after(original, chosen):
    facts = Snapshot.FromString(original.SerializeToString())
    edits = blanks(facts)
    for index in chosen:
        edits[index][1]()
    verdicts = judge(facts)
    assert RULES_FAILED not in str(verdicts)
    return {verdict.status for verdict in verdicts}, [edits[index][0] for index in chosen]


def test_blanking_the_facts_of_a_broken_stack_never_makes_it_work(broken):
    rng, passed = random.Random(1), []
    for case, facts in broken.items():
        assert statuses_after(facts, [])[0] == {"broken"}, case
        indexes = range(len(blanks(facts)))
        several = [rng.sample(indexes, rng.randint(2, 8)) for _ in range(40)]
        for chosen in [*([index] for index in indexes), *several]:
            statuses, names = statuses_after(facts, chosen)
            if not statuses <= {"broken", "unknown"}:
                passed.append((case, names))
    assert not passed


def test_a_fact_that_is_missing_and_could_not_matter_is_no_doubt(tmp_path):
    facts = facts_of(working_env(tmp_path / "env"))
    facts.system.ClearField("glibc_version")
    facts.system.probe.state = Probe.UNREADABLE
    assert [verdict.status for verdict in judge(facts)] == ["ok"]
