"""The committed rows are well formed, and agree with values established by other means."""

import re

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gpufleet_agent.libraries.fatbin import ordered
from gpufleet_compat.catalogue.published_builds import PublishedBuild
from tools.catalogue import rows
from tools.catalogue.__main__ import CATALOGUE

DOCUMENTED_FILE = CATALOGUE.with_name("builds-documented.jsonl")
READ, DOCUMENTED = rows.load(CATALOGUE), rows.load(DOCUMENTED_FILE)


def name(row: PublishedBuild) -> str:
    return f"{row.distribution} {row.version}{row.variant and '+'}{row.variant} {row.platform}"


BY_NAME = {name(row): row for row in READ + DOCUMENTED}


@pytest.mark.parametrize("path", [CATALOGUE, DOCUMENTED_FILE], ids=lambda path: path.name)
def test_file_is_sorted_and_compact(path, tmp_path):
    rows.save(tmp_path / "again.jsonl", rows.load(path))
    assert (tmp_path / "again.jsonl").read_text() == path.read_text()


def test_no_build_has_two_rows():
    assert len(BY_NAME) == len(READ) + len(DOCUMENTED)


def test_every_row_is_complete():
    for key, row in BY_NAME.items():
        assert Version(row.version).local is None, key
        assert row.platform in ("linux", "windows", "any"), key
        assert bool(row.cuda) == bool(row.sass), key
        assert re.fullmatch(r"(\d+\.\d)?", row.cuda), key
        assert row.bundled or bool(row.cuda) == bool(row.cudnn), key
        assert (row.sass, row.ptx) == (ordered(row.sass), ordered(row.ptx)), key
        assert bool(row.minimum_jaxlib) == (row.distribution == "jax"), key
        assert all(map(Requirement, row.requires)), key


def test_every_row_names_its_source():
    assert all(row.source.endswith((".whl", ".tar.gz")) for row in READ)
    assert all(row.source.startswith("https://") for row in DOCUMENTED)


def test_tensorflow_cudnn_agrees_with_the_name_that_it_loads():
    for row in READ:
        if suffix := row.suffixes.get("cudnn"):
            assert row.cudnn.split(".")[0] == suffix.removeprefix("64_"), name(row)


@pytest.mark.parametrize(
    ("build", "cuda", "cudnn", "sass", "ptx"),
    [
        ("tensorflow-gpu 1.0.0 linux", "8.0", "5.1.5", "30 35 52", "30 35 52"),
        ("tensorflow-gpu 1.0.1 windows", "8.0", "5.1.5", "30 35 52", "30 35 52"),
        ("tensorflow-gpu 1.8.0 linux", "9.0", "7.0.5", "35 37 52 60 61 70", "35 37 52 60 61 70"),
        ("tensorflow-gpu 1.5.0 windows", "9.0", "7.0.3", "30 35 52", "30 35 52"),
        ("tensorflow-gpu 1.12.0 windows", "9.0", "7.2.1", "37", "37"),
        ("tensorflow-gpu 1.12.3 linux", "9.0", "7.1.4", "37", "37"),
        ("tensorflow 1.15.2 linux", "", "", "", ""),
        ("tensorflow 2.3.0 windows", "10.1", "7.6.5", "35 37 52 60 61 70", "70"),
        ("tensorflow 2.4.0 linux", "11.0", "8.0.4", "35 50 60 70 75 80", "80"),
        ("tensorflow 2.11.0 windows", "", "", "", ""),
        ("tensorflow 2.14.0 linux", "11.8", "8.6.0", "35 50 60 70 75 80", "80"),
        ("tensorflow 2.22.0 linux", "12.5", "9.10.0", "60 70 80 89 90", "90"),
        ("torch 2.7.0+cu126 linux", "12.6", "9.5.1", "50 60 70 75 80 86 90", ""),
        ("torch 2.7.0+cpu windows", "", "", "", ""),
        ("jax-cuda12-plugin 0.4.30 linux", "12.3", "9.1.1", "50 60 70 80 90", "90"),
        ("jaxlib 0.1.65+cuda112 linux", "11.2", "8.1.0", "35 52 60 61 70", "35 52 60 61 70"),
    ],
)
def test_known_builds(build, cuda, cudnn, sass, ptx):
    row = BY_NAME[build]
    assert (row.cuda, row.cudnn, row.sass, row.ptx) == (cuda, cudnn, sass.split(), ptx.split())


def test_the_two_tensorflow_releases_that_miss_pips_libraries():
    assert BY_NAME["tensorflow 2.16.1 linux"].nvidia_folders == ["cuda_runtime"]
    assert "cusolver" not in BY_NAME["tensorflow 2.21.0 linux"].nvidia_folders
    assert "cusolver" in BY_NAME["tensorflow 2.20.0 linux"].nvidia_folders
