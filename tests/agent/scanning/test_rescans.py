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
    def __init__(self, folder):
        self.bashrc = write(folder / ".bashrc")
        self.envs = [folder / str(number) for number in range(100)]
        self.fingerprints, self.poller = {}, stat_poller.StatPoller()
        for env in self.envs:
            watched = [write(env / "site-packages/libcudnn.so.9"), env / "site-packages"]
            watched += [env / f"absent{number}" for number in range(100)]
            self.fingerprints[str(env)] = {
                str(p): files.fingerprint_of(str(p)) for p in [*watched, self.bashrc]
            }

    def changed(self):
        return sorted(map(os.path.basename, self.poller.changed(self.fingerprints, {})))


def test_a_changed_hot_path_shows_at_the_next_poll_with_every_other_change(tmp_path):
    many = ManyEnvironments(tmp_path)
    assert many.changed() == []
    (many.envs[70] / "site-packages/libcudnn.so.9").write_text("edited in place")
    (many.envs[50] / "site-packages").rename(many.envs[50] / "gone")
    assert many.changed() == ["50", "70"]
    many.bashrc.write_text("edited")
    assert len(many.changed()) == 100


@pytest.mark.parametrize("index", [0, 57, 99])
def test_a_file_edited_in_place_shows_within_a_round(tmp_path, index):
    many = ManyEnvironments(tmp_path)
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
