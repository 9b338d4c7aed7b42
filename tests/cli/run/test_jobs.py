"""Which Python a command starts, compared with really starting it."""

import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from gpufleet_cli.run.command import Command, NotFollowedError
from gpufleet_cli.run.jobs import jobs_of
from tests.support.programs import require
from tests.support.trees import write

REPORT = (
    "import os, sys\n"
    "print(sys.prefix, os.environ.get('CUDA_VISIBLE_DEVICES'), os.getcwd(), sys.flags.no_user_site)"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs").resolve()
    for name in ("a", "b", "with space"):
        venv.create(folder / name, symlinks=True)
    uv = require("uv", Path(sys.executable).parent)
    subprocess.run(
        [uv, "venv", "-q", "--relocatable", "-p", sys.executable, folder / "c"], check=True
    )
    scripts = {
        "train.py": f"#!/usr/bin/env python\n{REPORT}",
        "sub/train.py": f"#!/usr/bin/env -S CUDA_VISIBLE_DEVICES=3 python -s\n{REPORT}",
        "a/bin/launcher": f"#!{folder}/b/bin/python\n{REPORT}",
        "a/bin/long": "#!/bin/sh\n"
        + f"'''exec' \"{folder}/with space/bin/python\" \"$0\" \"$@\"\n' '''\n"
        + REPORT,
        "shims/python": f'#!/bin/sh\nexec "$(echo {folder}/b | cat)/bin/python" "$@"',
        "activates.sh": "#!/bin/bash\nset -euo pipefail\nsource b/bin/activate\n"
        'export CUDA_VISIBLE_DEVICES=$1\nshift\ncd "$(dirname "$0")/sub"\n'
        'python -u "$@" 2>&1 | cat',
        "passes-on.sh": 'export CUDA_VISIBLE_DEVICES=5\nexec "$@"\na/bin/python train.py',
    }
    for name, text in scripts.items():
        write(folder / name, text + "\n").chmod(0o755)
    return folder


def start(folder, line):
    return Command(shlex.split(line), {"PATH": f"{folder}/a/bin:{os.defpath}"}, str(folder))


@pytest.mark.parametrize(
    "line",
    [
        "python train.py",
        "b/bin/python3 -uIm pdb -c continue -c quit train.py",
        "python -W ignore -X dev -s train.py",
        "python train.py -s",
        "./train.py",
        "sub/train.py",
        "launcher",
        "long",
        "shims/python train.py",
        "env -u HOME CUDA_VISIBLE_DEVICES=1 PATH=b/bin python train.py",
        "env -C sub ../b/bin/python train.py",
        "nice -n 5 timeout 60 nohup b/bin/python train.py",
        "./activates.sh 2 train.py",
        "bash -c '. c/bin/activate && python train.py'",
        "sh passes-on.sh b/bin/python train.py",
        "bash -ec 'cd sub && CUDA_VISIBLE_DEVICES=4 ../b/bin/python train.py'",
        "bash -c '(export CUDA_VISIBLE_DEVICES=1); for i in 1; do python train.py; done'",
    ],
)
def test_the_job_is_the_one_that_really_starts(folder, line):
    command = start(folder, line)
    (job,) = jobs_of(command)
    really = subprocess.run(
        command.words, env=command.variables, cwd=folder, input="", capture_output=True, text=True
    )
    prefix = os.path.dirname(os.path.dirname(os.path.normpath(job.interpreter)))
    devices, no_user_site = map(job.variables.get, ("CUDA_VISIBLE_DEVICES", "PYTHONNOUSERSITE"))
    expected = f"{prefix} {devices} {os.path.normpath(job.folder)} {no_user_site or 0}"
    assert os.path.normpath(really.stdout.splitlines()[0]) == expected, really.stderr


@pytest.mark.parametrize(
    "line",
    [
        "bash -lc 'python train.py'",
        "bash -c 'module load cuda; python train.py'",
        "bash -c 'pip install -U torch; python train.py'",
        "bash -c '$(cat which-python) train.py'",
        f"{sys.executable} -S train.py",
    ],
)
def test_what_only_running_can_tell_is_not_guessed(folder, line):
    found = list(jobs_of(start(folder, line)))
    assert {type(each) for each in found} == {NotFollowedError}
