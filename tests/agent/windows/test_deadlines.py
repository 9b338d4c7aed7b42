"""A busy child's CPU time is seen, so a slow read is not taken for a hung one."""

import sys
from contextlib import closing

from gpufleet_agent.system.child_process import Child

CHILD = """import time
from gpufleet_agent.system import child_protocol
def answer(request):
    until = time.process_time() + 1
    while time.process_time() < until:
        pass
    return b"done"
def main():
    child_protocol.serve(answer)
"""


def test_a_childs_cpu_time_is_its_own(tmp_path, monkeypatch):
    (tmp_path / "busy.py").write_text(CHILD)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    with closing(Child("busy", {})) as child:
        before = child.cpu_time()
        assert child.ask(b"work", "working", 120) == b"done"
        assert child.cpu_time() - before > 0.9
