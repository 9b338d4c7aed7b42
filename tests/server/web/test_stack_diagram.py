import pytest

from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import Driver
from gpufleet_server.web.stack_diagram import links_of
from tests.support.snapshots import (
    OLD_CUDNN,
    TF,
    UNREADABLE,
    environment,
    gpu,
    snapshot,
    unreadable,
)

OK, UNUSED, UNSEEN = "ok", "not used", "not checked"
TORCH = ("speech", "torch==2.5.1")


def with_hung_driver():
    host = snapshot(environment(), gpus=[gpu(listed_by_nvml=False)])
    host.driver.CopyFrom(Driver(probe=UNREADABLE, nvml=Driver.HUNG))
    return host


@pytest.mark.parametrize(
    ("host", "states"),
    [
        (lambda: snapshot(environment()), [OK] * 5),
        (
            lambda: snapshot(environment(*TORCH), gpus=[gpu("RTX 5090", "12.0")], driver="580.95"),
            ["broken", OK, OK, OK, OK],
        ),
        (lambda: snapshot(environment(), driver="470.256.02"), [OK, "broken", OK, OK, OK]),
        (with_hung_driver, [OK, "broken", OK, OK, OK]),
        (
            lambda: snapshot(environment("old", "tensorflow==2.10.1", python="3.9")),
            [OK, OK, "broken", "broken", OK],
        ),
        (lambda: snapshot(environment("vision", TF, OLD_CUDNN)), [OK, OK, OK, "broken", OK]),
        (
            lambda: snapshot(environment("class", "tensorflow-cpu==2.17.1")),
            [UNUSED] * 4 + ["cpu-only"],
        ),
        (lambda: snapshot(environment(), gpus=[]), ["cpu-only", UNUSED, UNUSED, UNUSED, OK]),
        (lambda: snapshot(unreadable()), [UNSEEN] * 4 + ["unknown"]),
    ],
)
def test_the_link_at_fault_is_marked_and_one_never_reached_is_not_called_ok(host, states):
    (verdict,) = judge(host())
    links = links_of(verdict, verdict.gpu)
    assert [link.title for link in links] == ["GPU", "Driver", "CUDA", "cuDNN", "Framework"]
    assert [link.state for link in links] == states


def test_a_findings_wording_does_not_choose_its_link():
    host = snapshot(environment())
    host.gpus[0].probe.CopyFrom(UNREADABLE)
    (verdict,) = judge(host)
    assert verdict.findings[0].cause == "undetermined"
    verdict.findings[0].summary = "The driver, CUDA and cuDNN."
    assert [link.title for link in links_of(verdict, verdict.gpu) if link.findings] == ["GPU"]
