import json
import logging
import time

import pytest

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Transaction
from gpufleet_server.security.pseudonyms import Privacy
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

NAMES = ("someowner", "someadmin", "somerunner", "someabsent")


def facts(*packages):
    return snapshot(
        environment("someowner-vision", *packages, owner="someowner"),
        not_scanned=[{"path": "/home/someabsent", "reason": "not mounted"}],
    )


def break_it(lab):
    host = lab.host(facts(TF))
    by = Transaction(tool="apt", time=int(time.time()), command="apt upgrade", user="someadmin")
    host.report(facts(TF, OLD_CUDNN), transactions=[by])
    host.beat(readings=[{"uuid": gpu().uuid, "memory_bytes_by_user": {"somerunner": 5}}])
    wait_until(lambda: lab.series("gpufleet_gpu_user_memory_bytes"))


def every_answer(lab):
    then, now = {"host": "ws-07", "time": 0}, {"host": "ws-07"}
    questions = {
        "ListHosts": pb.Selection(),
        "ListVerdicts": pb.Selection(),
        "ListAlerts": pb.ListAlertsRequest(ended_since=0),
        "History": pb.HistoryRequest(),
        "Compare": pb.CompareRequest(one=then, other=now),
        "Plan": pb.PlanRequest(edit={"packages": ["nvidia-cudnn-cu12==9.3.0.75"]}),
        "Find": pb.FindRequest(),
        "Status": pb.StatusRequest(all=True),
        "ListSilences": pb.ListSilencesRequest(),
        "ListActions": pb.ListActionsRequest(),
    }
    return "\n".join([lab.metrics(), *(str(lab.ask(*call)) for call in questions.items())])


def test_names_are_shown_by_default(new_lab):
    lab = new_lab()
    break_it(lab)
    answers = every_answer(lab)
    assert [name for name in NAMES if name in answers] == list(NAMES)


def test_with_the_setting_no_answer_message_or_log_holds_a_name(new_lab, receiver, caplog):
    caplog.set_level(logging.INFO)
    lab = new_lab(hide_users=True, webhook=receiver.url)
    break_it(lab)
    receiver.wait_for(1)
    (verdict,) = lab.ask("ListVerdicts", pb.Selection())
    ends = int(time.time()) + 600
    lab.ask("CreateSilence", pb.Silence(owner=verdict.owner, reason="away", ends=ends))
    assert lab.alerts()[0].silenced
    accept = pb.AcceptAlertRequest(id=lab.alerts()[0].id, environments=[verdict.environment])
    accepted = lab.ask("AcceptAlert", accept)
    output = "\n".join(
        [every_answer(lab), json.dumps(receiver.wait_for(2)), str(accepted), caplog.text]
    )
    assert [name for name in NAMES if name in output] == []
    assert verdict.environment == f"/home/{verdict.owner}/{verdict.owner}-vision"


def test_a_filter_takes_the_alias_and_does_not_confirm_a_guessed_name(new_lab):
    lab = new_lab(hide_users=True)
    lab.host(facts(TF))
    alias = lab.series("gpufleet_environment_info")[0]["owner"]
    lab.restart()
    for method in ("ListHosts", "ListVerdicts"):
        assert len(lab.ask(method, pb.Selection(owners=[alias]))) == 1
        for guess in ("someowner", "nobody"):
            with pytest.raises(InputError, match="hides user names"):
                lab.ask(method, pb.Selection(owners=[guess]))


def test_a_name_is_hidden_as_a_word_or_a_home_in_any_letter_case():
    privacy = Privacy(b"key")
    alias = privacy.alias("Ab")
    assert privacy.text(r"C:\Users\AB\lab, ab_x, tab", frozenset({"Ab"})) == (
        rf"C:\Users\{alias}\lab, {alias}_x, tab"
    )
    assert Privacy(b"other").alias("Ab") != alias
    assert privacy.text("Carol2", frozenset({"carol"})) == f"{privacy.alias('carol')}2"
    assert privacy.text("user10", frozenset({"user1"})) == "user10"
