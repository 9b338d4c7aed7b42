"""A search's packed fingerprints show every change that could give it another answer."""

import subprocess

import pytest

from gpufleet_agent.scanning import packed_fingerprints
from gpufleet_agent.scanning.packed_fingerprints import is_unchanged, pack
from gpufleet_agent.system import files
from tests.support.programs import require_root


@pytest.fixture
def top(tmp_path):
    return tmp_path / "above/home"


@pytest.fixture
def packed(tmp_path, top, monkeypatch):
    monkeypatch.setattr(packed_fingerprints, "_CHUNK_PATHS", 4)
    folders = [top, *(top / f"p{n}" for n in range(3))]
    folders += [top / f"p{n % 3}/q{n}" for n in range(12)]
    for folder in folders:
        folder.mkdir(parents=True)
    (top / "p0/environments.txt").write_text("one")
    (top / "link").symlink_to(tmp_path / "later")
    paths = map(str, [*folders, top / "p0/environments.txt", top / "link"])
    packed = pack({path: files.fingerprint_of(path) for path in paths})
    assert is_unchanged(packed)
    return packed


CHANGES = {
    "a new folder": lambda top: (top / "p1/q4/env").mkdir(),
    "a new file": lambda top: (top / "p1/q4/pyvenv.cfg").touch(),
    "a removal": lambda top: (top / "p1/q4").rmdir(),
    "a move": lambda top: (top / "p1/q4").rename(top.parent / "q4"),
    "a chmod": lambda top: (top / "p1/q4").chmod(0o700),
    "an edit in place": lambda top: (top / "p0/environments.txt").write_text("longer"),
    "a link's target": lambda top: (top.parents[1] / "later").mkdir(),
    "a folder above": lambda top: top.parent.rename(top.parents[1] / "elsewhere"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_shows(tmp_path, top, packed, change):
    wait_for_the_kernels_clock(tmp_path)
    CHANGES[change](top)
    assert not is_unchanged(packed)


def test_a_mount_over_a_folder_shows(top, packed):
    require_root()
    subprocess.run(["mount", "-t", "tmpfs", "none", top / "p1/q4"], check=True)
    try:
        assert not is_unchanged(packed)
    finally:
        subprocess.run(["umount", top / "p1/q4"], check=True)


def wait_for_the_kernels_clock(folder):
    """Wait for the next tick of file times, which advance every few milliseconds."""
    (probe := folder / "tick").touch()
    first = probe.stat().st_ctime_ns
    while probe.stat().st_ctime_ns == first:
        probe.touch()
