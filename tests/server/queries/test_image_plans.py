"""What a plan says of images."""

import pytest

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.facts_pb2 import Probe
from tests.support.image_facts import host, image, spec
from tests.support.snapshots import environment


def plan(lab, brief=False, **edit):
    request = pb.PlanRequest(edit=edit, brief=brief, with_summary=True, with_rollout=True)
    return lab.ask("Plan", request)[-1]


@pytest.mark.parametrize("brief", [False, True])
def test_a_rollout_offers_an_image_another_tag_and_not_another_driver(new_lab, brief):
    lab = new_lab()
    lab.host(host(image()))
    (fix,) = plan(lab, brief, driver="470.256.02").rollout.safe_after_fixes[0].fixes
    assert "Dockerfile" in fix.advice
    assert "Install driver" not in fix.advice
    assert fix.commands[0].startswith("RUN ")


def test_a_brief_rollout_says_how_to_renew_a_spec(new_lab):
    lab = new_lab()
    lab.host(host(environments=[environment()], specs=[spec()]))
    (fix,) = plan(lab, brief=True, driver="570.86.15").rollout.safe_after_fixes[0].fixes
    assert fix.advice.startswith("Generate it again")


def test_a_damaged_image_is_named_and_only_where_the_change_could_reach_it(new_lab):
    lab, damaged = new_lab(), image()
    damaged.ClearField("sites")
    damaged.probe.state = Probe.UNREADABLE
    lab.host(host(damaged, environments=[environment()]))
    (unjudged,) = plan(lab, driver="570.86.15").rollout.not_judged
    assert unjudged.reasons == ["train:v1 (root): It could not be read."]
    assert not plan(lab, remove_module="CUDA/11.8").summary.counts
