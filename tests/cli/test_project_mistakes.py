"""What is said of a project that cannot be read or installed as it was given."""

from contextlib import closing

from tests.support.lab import Lab
from tests.support.trees import write
from tests.support.workstation import assert_one_line_error


def test_find_names_the_way_out(bare_station, tmp_path, monkeypatch):
    write(tmp_path / "clone/requirements.txt", "torch==2.6.0\ntorchvision==0.22.0\n")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab").mkdir()
    with closing(Lab(tmp_path / "lab")) as lab:
        for word, advice in [("clone", "write ./clone"), ("./clone", "torchvision==0.21.0")]:
            done = bare_station.run("find", word, GPUFLEET_TOKEN=lab.admin)
            assert_one_line_error(done, 2, advice)


def test_a_script_is_not_read_as_requirements(bare_station, tmp_path):
    script = write(tmp_path / "train.py", "import torch\n")
    assert_one_line_error(bare_station.run("check", script), 2, "is a program", "gpufleet run")
