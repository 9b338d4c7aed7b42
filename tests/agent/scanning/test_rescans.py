"""Searches and reads are repeated only where something changed, and no change is missed."""

import os

import pytest

from gpufleet_agent.daemon import stat_poller
from gpufleet_agent.scanning import search_cache
from gpufleet_agent.scanning.scanner import SYSTEM, Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.trees import Env, working_env, write


class Home:
    def __init__(self, folder):
        self.folder, self.asked = folder / "home", []
        (self.folder / "a/b/c").mkdir(parents=True)
        (self.folder / "link").symlink_to(folder / "later")
        self.scanner = Scanner(Scope((str(self.folder),)), AgentMemory(), self.asked.append)
        self.scanner.discover()

    def search(self):
        """Search again, and return True if that needed a worker."""
        self.asked.clear()
        self.scanner.discover()
        return bool(self.asked)


def test_a_search_is_made_again_only_now_and_then_if_nothing_has_changed(tmp_path):
    home = Home(tmp_path)
    used_a_worker = [home.search() for _ in range(search_cache.MAX_REUSES + 2)]
    assert used_a_worker == [False] * search_cache.MAX_REUSES + [True, False]


@pytest.mark.parametrize("place", ["home/a/b/c/env", "home/a/b", "later"])
def test_a_new_environment_is_found_by_the_next_search(tmp_path, place):
    home = Home(tmp_path)
    Env.venv(tmp_path / place)
    assert home.search()
    assert home.scanner.owners.keys() == {SYSTEM, str(tmp_path / place)}


class ManyEnvironments:
    def __init__(self, folder, count=100, linked=False):
        self.bashrc = write(folder / ".bashrc")
        self.envs = [folder / str(number) for number in range(count)]
        self.fingerprints, self.poller = {}, stat_poller.StatPoller()
        libraries = [write(env / "site-packages/libcudnn.so.9") for env in self.envs]
        for library in libraries[1:] if linked else ():
            library.unlink()
            library.hardlink_to(libraries[0])
        for env, library in zip(self.envs, libraries, strict=True):
            watched = [library, library.parent]
            watched += [env / f"absent{number}" for number in range(100)]
            self.fingerprints[str(env)] = {
                str(p): files.fingerprint_of(str(p)) for p in [*watched, self.bashrc]
            }

    def changed(self):
        return sorted(map(os.path.basename, self.poller.changed(self.fingerprints, {})))


def test_a_changed_hot_path_shows_at_the_next_poll_with_every_other_change(tmp_path):
    many = ManyEnvironments(tmp_path, count=15)
    assert many.changed() == []
    (many.envs[13] / "site-packages/libcudnn.so.9").write_text("edited in place")
    (many.envs[10] / "site-packages").rename(many.envs[10] / "gone")
    assert many.changed() == ["10", "13"]
    many.bashrc.write_text("edited")
    assert len(many.changed()) == 15


def test_an_install_does_not_have_every_other_environment_checked(tmp_path, monkeypatch):
    many, checked, fingerprint_of = ManyEnvironments(tmp_path), [], files.fingerprint_of
    assert many.changed() == []
    monkeypatch.setattr(files, "fingerprint_of", lambda p: checked.append(p) or fingerprint_of(p))
    write(many.envs[50] / "site-packages/new.py")
    assert [many.changed() for _ in range(3)] == [["50"]] * 3
    assert checked.count(str(many.bashrc)) == 3
    assert len(checked) < sum(map(len, many.fingerprints.values())) / 2


@pytest.mark.parametrize("linked", [False, True])
def test_one_edit_by_hand_shows_at_once_in_every_environment_that_it_reached(tmp_path, linked):
    many = ManyEnvironments(tmp_path, linked=linked)
    assert many.changed() == []
    for env in many.envs[70:71] if linked else many.envs:
        (env / "site-packages/libcudnn.so.9").write_text("edited in place")
    assert len(many.changed()) == 100


def test_a_hard_linked_file_is_checked_once_a_round_and_its_replacement_still_shows(
    tmp_path, monkeypatch
):
    many, checked, fingerprint_of = (
        ManyEnvironments(tmp_path, linked=True),
        [],
        files.fingerprint_of,
    )
    assert many.changed() == []
    monkeypatch.setattr(files, "fingerprint_of", lambda p: checked.append(p) or fingerprint_of(p))
    assert not any(many.changed() for _ in range(stat_poller.POLLS_PER_ROUND))
    assert 1 <= sum(path.endswith("libcudnn.so.9") for path in checked) <= 2
    library = many.envs[57] / "site-packages/libcudnn.so.9"
    write(tmp_path / "another", "another").replace(library)
    assert str(library) in many.poller.changed(many.fingerprints, {})[str(many.envs[57])]


@pytest.mark.parametrize("index", [0, 57, 99])
def test_a_file_edited_in_place_shows_within_a_round(tmp_path, index):
    many = ManyEnvironments(tmp_path)
    assert many.changed() == []
    (many.envs[index] / "site-packages/libcudnn.so.9").write_text("edited in place")
    assert [many.changed() for _ in range(stat_poller.POLLS_PER_ROUND)][-1] == [str(index)]


def test_one_more_link_to_a_shared_file_is_no_change_but_an_edit_or_a_chmod_is(tmp_path):
    shared = write(tmp_path / "cache/libcudnn.so.9", "one")
    os.utime(shared, (0, 0))
    os.link(shared, tmp_path / "first")
    fingerprints = [files.fingerprint_of(str(shared))]
    for step in (
        lambda: os.link(shared, tmp_path / "second"),
        lambda: shared.write_text("two"),
        lambda: shared.chmod(0o600),
    ):
        step()
        fingerprints.append(files.fingerprint_of(str(shared)))
    assert [fingerprints.index(fingerprint) for fingerprint in fingerprints] == [0, 0, 2, 3]


def test_a_path_hidden_from_the_worker_is_read_again_when_its_permissions_change(tmp_path):
    library = write(tmp_path / "private/lib/libcudnn.so.9")
    fingerprints, poller = {"/env": {str(library): files.HIDDEN}}, stat_poller.StatPoller()
    for mode, unseen in ((0o700, set()), (0o700, set()), (0o755, {"/env"})):
        (tmp_path / "private").chmod(mode)
        assert (poller.changed(fingerprints, {}), poller.unseen) == ({}, unseen)


@pytest.mark.parametrize("part", ["bin/ptxas", "nvvm/libdevice/libdevice.10.bc"])
def test_a_compiler_part_put_by_hand_among_pips_libraries_is_noticed(open_folder, part):
    env = working_env(open_folder / "env")
    scanner = Scanner(Scope((str(open_folder),), host_root=str(open_folder)), AgentMemory())
    scanner.scan()
    added = write(env.site / "nvidia/cudnn" / part)
    scanner.read(
        stat_poller.StatPoller().changed(scanner.fingerprints, scanner.owners, in_full=True)
    )
    scanner.fill(facts := Snapshot())
    folders = facts.environments[0].folders
    assert str(added) in [file.path for folder in folders for file in folder.compiler_parts]


def test_a_hard_link_that_is_replaced_in_a_folder_that_is_not_watched_shows(tmp_path):
    fingerprints, poller = {}, stat_poller.StatPoller()
    originals = [write(tmp_path / name) for name in ("METADATA", "WHEEL")]
    for env in (tmp_path / name for name in "abc"):
        (env / "torch.dist-info").mkdir(parents=True)
        links = [env / "torch.dist-info" / original.name for original in originals]
        for link, original in zip(links, originals, strict=True):
            link.hardlink_to(original)
    for env in (tmp_path / name for name in "abc"):
        fingerprints[str(env)] = {str(p): files.fingerprint_of(str(p)) for p in env.glob("*/*")}
    assert [poller.changed(fingerprints, {}) for _ in range(2)] == [{}, {}]
    write(tmp_path / "another", "another").replace(tmp_path / "b/torch.dist-info/WHEEL")
    assert poller.changed(fingerprints, {}).keys() == {str(tmp_path / "b")}
