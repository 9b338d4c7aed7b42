"""Time limits count work, so a reader that gets little of the CPU still finishes."""

import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from gpufleet_agent.system import deadline
from gpufleet_agent.system.child_process import Child, ChildHungError
from tests.support.trees import write

CHILD = """import time
from gpufleet_agent.system import child_protocol
def answer(request):
    seconds, share = map(float, request.split())
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        until = time.process_time() + 0.05 * share
        while time.process_time() < until:
            pass
        time.sleep(0.05 * (1 - share) if share else seconds)
    return b"done"
def main():
    child_protocol.serve(answer)
"""


@pytest.mark.parametrize(
    ("elapsed", "cpu", "has_passed"),
    [(19, 19, False), (20, 20, True), (119, 19, False), (60, 20, True), (120, 0, True)],
)
def test_a_deadline_passes_by_cpu_time_or_much_later(monkeypatch, elapsed, cpu, has_passed):
    clock = SimpleNamespace(now=500, cpu=70, monotonic=lambda: clock.now)
    monkeypatch.setattr(deadline, "time", clock)
    limit = deadline.Deadline(20, lambda: clock.cpu)
    clock.now += elapsed
    clock.cpu += cpu
    assert limit.has_passed is has_passed


@pytest.fixture
def child(tmp_path, monkeypatch):
    write(tmp_path / "slow.py", CHILD)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    with closing(Child("slow", {})) as child:
        assert child.ask(b"0 0", "starting", 120) == b"done"
        yield child


def test_a_child_with_a_small_share_of_the_cpu_gets_longer(child):
    assert child.ask(b"7 0.1", "starved", 6, is_work=True) == b"done"


@pytest.mark.parametrize("share", [0, 1])
def test_a_child_that_is_blocked_or_spins_is_given_up_on(child, share):
    with pytest.raises(ChildHungError, match=r"no answer in 0\.3 s"):
        child.ask(f"600 {share}".encode(), f"share {share}", 0.3, is_work=True)
