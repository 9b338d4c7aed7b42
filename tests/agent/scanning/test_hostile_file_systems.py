"""A hostile file system costs one `unknown` verdict or one gap, and the rest is still read."""

import os
from pathlib import Path

import pytest

from gpufleet_agent.locators import walk
from gpufleet_agent.scanning import quota
from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.system import files, mounts, paths
from gpufleet_proto.facts_pb2 import Probe, Snapshot
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.hanging import HangingMounts
from tests.support.services import Agent, Server, wait_until
from tests.support.trees import working_env, write


def checked(station):
    """Return each environment's status and each gap's reason, by base name."""
    report = station.json("check", station.home)
    statuses = {
        Path(verdict["environment"]).name: verdict["status"] for verdict in report["verdicts"]
    }
    return statuses, {Path(gap["path"]).name: gap["reason"] for gap in report["not_scanned"]}


def crowd(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    first = write(folder / "0")
    for number in range(1, count):
        os.link(first, f"{folder}/{number}")


def test_a_crowded_folder_is_not_listed_to_its_end(station):
    working_env(station.home / "good")
    crowd(working_env(station.home / "bad").site, files.MAX_FOLDER_ENTRIES + 1)
    (station.home / "samples/more").mkdir(parents=True)
    crowd(station.home / "samples", walk.MAX_ENTRIES + 1)
    statuses, gaps = checked(station)
    assert statuses == {"good": "ok", "bad": "unknown"}
    assert list(gaps) == ["samples"]
    names, _ = walk._listing(str(station.home / "samples"), is_root=False)
    assert len(names) == walk.MAX_ENTRIES + 1


def test_a_named_path_that_was_not_scanned_is_no_all_clear(station):
    (station.home / "samples/more").mkdir(parents=True)
    crowd(station.home / "samples", walk.MAX_ENTRIES + 1)
    done = station.run("check", station.home / "samples")
    assert (done.returncode, "samples was not scanned" in done.stdout) == (4, True)


def test_loops_of_links_end(station):
    home = station.home
    good, looped = working_env(home / "good"), working_env(home / "looped")
    for link, target in {"self": "self", "a": "b", "b": "a", "up": "..", "here": "."}.items():
        for folder in (home, good.path, good.site / "nvidia"):
            (folder / link).symlink_to(target)
    write(good.site / "loop.pth", f"{home}/a\n.\n{home}/self/below\n")
    write(good.path / "bin/postactivate", f"export LD_LIBRARY_PATH={home}/a:{home}/self/lib\n")
    (looped.path / "pyvenv.cfg").unlink()
    (looped.path / "pyvenv.cfg").symlink_to("pyvenv.cfg")
    assert checked(station) == ({"good": "ok", "looped": "ok"}, {})


def test_names_that_are_not_utf_8_hide_only_what_is_under_them(station):
    odd = os.fsdecode(b"caf\xe9")
    good = working_env(station.home / "good")
    working_env(station.home / "renamed").path.rename(station.home / odd)
    (station.home / "link").symlink_to(odd)
    for folder in (good.site, good.site / "nvidia/cudnn/lib", good.path / "lib"):
        write(folder / f"{odd}.pth")
    write(good.path / "bin/postactivate", b"export GREETING=caf\xe9  # caf\xe9\n")
    # That folder could hold any cuDNN, and cannot be looked into.
    searching = working_env(station.home / "searching")
    write(searching.path / "bin/postactivate", b"export LD_LIBRARY_PATH=/opt/caf\xe9/lib\n")
    moved = working_env(station.home / "moved")
    moved.site.rename(moved.path / odd)
    moved.site.symlink_to(moved.path / odd)
    assert checked(station) == (
        {"good": "ok", "moved": "unknown", "searching": "unknown"},
        {"caf\ufffd": "its name is not UTF-8"},
    )


def test_a_mount_that_hangs_costs_only_what_lies_on_it(station, started):
    home, mount = station.home, station.home / "a mount"
    working_env(home / "good")
    linked = working_env(home / "linked")
    mount.mkdir()
    linked.site.rename(mount / "site")
    linked.site.symlink_to(mount / "site")
    (home / "shortcut").symlink_to("a mount/data")
    started(HangingMounts(station)).toggle(mount)
    reason = f"the file system at {mount} does not answer"
    assert checked(station) == (
        {"good": "ok", "linked": "unknown"},
        {"a mount": reason, "shortcut": reason},
    )


def test_the_daemon_watches_the_rest_while_a_mount_hangs_and_recovers(station, started):
    near = working_env(station.home / "near")
    for name in ("far", "farther"):
        working_env(station.home / "mount" / name)
    server = started(Server(station))
    token, hanging = server.token(), started(HangingMounts(station))
    started(Agent(station, token, "--search-interval", "3s"))
    wait_until(lambda: server.statuses() == {"near": "ok", "far": "ok", "farther": "ok"})
    hanging.toggle(station.home / "mount")
    near.remove("nvidia-cudnn-cu12")
    wait_until(
        lambda: server.statuses() == {"near": "broken", "far": "unknown", "farther": "unknown"}
    )
    hanging.toggle(station.home / "mount")
    wait_until(lambda: server.statuses() == {"near": "broken", "far": "ok", "farther": "ok"})


@pytest.mark.parametrize(
    ("path", "leads_in"),
    [
        ("mount", True),
        ("mount/../free", True),
        ("mountain", False),
        ("free/../mount/below", True),
        ("free/relative/below", True),
        ("absolute/relative", True),
        ("loop/below", False),
    ],
)
def test_every_path_into_a_hung_mount_is_refused(tmp_path, path, leads_in):
    for name in ("mount", "free"):
        (tmp_path / name).mkdir()
    (tmp_path / "free/relative").symlink_to("../mount")
    (tmp_path / "absolute").symlink_to(tmp_path / "free")
    (tmp_path / "loop").symlink_to("loop")
    mounts.hung.add(f"{tmp_path}/mount")
    try:
        assert (files.fingerprint_of(f"{tmp_path}/{path}") == files.HIDDEN) == leads_in
        assert paths.real_path(f"{tmp_path}/{path}") == os.path.realpath(tmp_path / path)
    finally:
        mounts.hung.clear()


@pytest.mark.parametrize(("count", "size"), [(600, 1000), (40, 512 << 10)])
def test_one_owner_cannot_crowd_another_out_of_the_report(count, size):
    greedy = {f"/home/a/{number}": size for number in range(count)}
    modest = {f"/home/z/{number}": 20_000 for number in range(30)}
    sizes, owners = greedy | modest, dict.fromkeys(greedy, 1) | dict.fromkeys(modest, 2)
    fitting, left_out = quota.split_fairly(sizes, owners)
    assert sorted(fitting + left_out) == sorted(sizes)
    assert set() < set(left_out) < set(greedy)
    assert len(fitting) <= quota.MAX_ENVIRONMENTS
    assert sum(map(sizes.get, fitting)) <= quota.MAX_BYTES


def test_what_the_daemon_holds_for_one_owner_is_bounded(tmp_path, monkeypatch):
    for name in ("one", "two"):
        working_env(tmp_path / name)
    scanner = Scanner(Scope((str(tmp_path),)), AgentMemory())
    scanner.discover()
    scanner.read([f"{tmp_path}/one"])
    monkeypatch.setattr(quota, "MAX_BYTES_OF_AN_OWNER", sum(scanner._sizes.values()) + 100)
    for name in ("two", "one"):
        scanner.read([f"{tmp_path}/{name}"])
    scanner.fill(facts := Snapshot())
    assert [env.probe.state for env in facts.environments] == [Probe.READ, Probe.UNREADABLE]
