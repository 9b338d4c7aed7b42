"""A long trail is watched by the real kernel, and must show all that `stat` would."""

import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from gpufleet_agent import files
from gpufleet_agent.scanning import lookout, trail
from gpufleet_agent.system.linux import folder_events
from tests.support.programs import require_root


class Tree:
    def __init__(self, folder):
        self.top = folder / "above/home"
        self.folders = [self.top, *(self.top / f"p{n}" for n in range(3))]
        self.folders += [self.top / f"p{n % 3}/q{n}" for n in range(12)]
        for one in self.folders:
            one.mkdir(parents=True)
        (self.top / "p0/environments.txt").write_text("one")
        (self.top / "link").symlink_to(folder / "later")
        self.paths = [*self.folders, self.top / "p0/environments.txt", self.top / "link"]
        self.trail = trail.trail_of(
            {str(one): files.fingerprint_of(str(one)) for one in self.paths}
        )
        self.lookout = lookout.Lookout(self.trail)
        assert self.lookout.is_unchanged()


@pytest.fixture(autouse=True)
def even_a_short_trail_is_watched(monkeypatch):
    monkeypatch.setattr(lookout, "MIN_PIECES_TO_WATCH", 1)


@pytest.fixture
def looked_at(monkeypatch):
    paths, sign = [], files.paths.sign
    monkeypatch.setattr(files.paths, "sign", lambda path: paths.append(path) or sign(path))
    return paths


def test_quiet_folders_take_no_stat(looked_at):
    # The usual temporary folder may be on a file system that is not watched.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        tree = Tree(Path(folder))
        looked_at.clear()
        assert tree.lookout.is_unchanged()
    assert list(map(os.path.basename, looked_at)) == ["home", "environments.txt", "link"]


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


@pytest.mark.parametrize("is_watched", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_every_change_shows_whether_or_not_there_is_room_to_watch(
    tmp_path, monkeypatch, change, is_watched
):
    if not is_watched:
        monkeypatch.setattr(folder_events, "_SHARE_OF_WATCHES", 0)
    tree = Tree(tmp_path)
    wait_for_the_kernels_clock(tmp_path)
    CHANGES[change](tree.top)
    assert [tree.lookout.is_unchanged(), tree.lookout.is_unchanged()] == [False, False]


def test_a_mount_over_a_watched_folder_shows(tmp_path):
    require_root()
    tree = Tree(tmp_path)
    subprocess.run(["mount", "-t", "tmpfs", "none", tree.top / "p1/q4"], check=True)
    try:
        assert not tree.lookout.is_unchanged()
    finally:
        subprocess.run(["umount", tree.top / "p1/q4"], check=True)


def test_a_network_file_system_is_never_watched():
    table = (
        b"22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        b"40 22 0:51 / /home\\040-\\040ext4 rw - nfs4 files:/home rw\n"
    )
    assert folder_events._local_devices(table) == {os.makedev(8, 1)}


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_stat_through_events_that_change_no_sign(tmp_path, seed):
    tree, chance = Tree(tmp_path), random.Random(seed)
    for number, folder in enumerate(chance.choices(tree.folders, k=5)):
        (folder / f"log{number}").touch()
    logs = sorted(tree.top.rglob("log*"))
    whole = trail.trail_of({str(one): files.fingerprint_of(str(one)) for one in tree.paths})
    watch = lookout.Lookout(whole)
    wait_for_the_kernels_clock(tmp_path)
    for _ in range(8):
        log = chance.choice(logs)
        chance.choice([log.touch, log.touch, lambda: None, log.with_suffix(".new").touch])()
        assert watch.is_unchanged() == trail.is_unchanged(whole)


def test_its_watches_end_with_it(tmp_path):
    before = len(os.listdir("/proc/self/fd"))
    for number in range(40):
        Tree(tmp_path / str(number))
    assert len(os.listdir("/proc/self/fd")) <= before


def wait_for_the_kernels_clock(folder):
    """Files' times move in ticks of a few milliseconds."""
    (probe := folder / "tick").touch()
    first = probe.stat().st_ctime_ns
    while probe.stat().st_ctime_ns == first:
        probe.touch()
