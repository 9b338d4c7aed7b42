"""Every part of a query is applied or refused, and a name that matches nothing is an error."""

import itertools
import time

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_cli.commands import alerts, history, silence
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_server.fleet.version_ranges import VersionRanges
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

COMPARISONS = {
    "<": lambda ours, bound: ours < bound,
    "<=": lambda ours, bound: ours <= bound,
    "==": lambda ours, bound: ours == bound,
    "!=": lambda ours, bound: ours != bound,
    ">=": lambda ours, bound: ours >= bound,
    ">": lambda ours, bound: ours > bound,
}
VERSION = st.lists(st.integers(0, 2), min_size=1, max_size=2).map(tuple)
RANGE = st.lists(st.tuples(st.sampled_from(list(COMPARISONS)), VERSION), min_size=1, max_size=2)


def dotted(version):
    return ".".join(map(str, version))


@given(st.lists(st.lists(RANGE, min_size=1, max_size=2), min_size=1, max_size=3))
def test_ranges_match_as_plain_logic_does_and_are_refused_only_if_nothing_can(clauses):
    def holds(version, bounds):
        return all(COMPARISONS[op](version[: len(bound)], bound) for op, bound in bounds)

    def written(bounds):
        return ",".join(op + dotted(bound) for op, bound in bounds)

    texts = ["torch" + " or ".join(map(written, clause)) for clause in clauses]
    versions = list(itertools.product(range(4), repeat=2))
    expected = [v for v in versions if all(any(holds(v, r) for r in clause) for clause in clauses)]
    if expected:
        ranges = VersionRanges(texts)
        assert [v for v in versions if ranges.allows("torch", dotted(v))] == expected
    else:
        with pytest.raises(InputError, match="join them with 'or'"):
            VersionRanges(texts)


@pytest.mark.parametrize("text", ["", "or 550", "driver<550 or ", "driver<550 or or 5", "rust>1"])
def test_what_is_no_range_is_refused(text):
    with pytest.raises(InputError, match="is not a version range"):
        VersionRanges([text])


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("capability>=89", "8.9", "8.6"),
        ("capability==8", "8.6", "9.0"),
        ("driver>0", "550.120", ""),
        ("cuda>=118", "11.8", "11.7"),
        ("cudnn>=8907", "8.9.7", "8.9.6"),
        ("driver>=31.0.15.3623", "536.23", "535.98"),
    ],
)
def test_a_version_is_read_as_check_reads_it(text, inside, outside):
    ranges = VersionRanges([text])
    (subject,) = ranges.subjects
    assert ranges.allows(subject, inside)
    assert not ranges.allows(subject, outside)


@pytest.mark.parametrize("text", ["cudnn>=89", "driver<55", "cuda==2"])
def test_a_number_that_is_no_version_of_its_subject_is_refused(text):
    with pytest.raises(InputError, match="is not a version for"):
        VersionRanges([text])


def two_broken_hosts(lab):
    for name, owner, card, driver in (
        ("ws-01", "user1", gpu(), "550.120"),
        ("ws-02", "user2", gpu("RTX 4090", "8.9"), "570.133.07"),
    ):
        packages = ([TF], [TF, OLD_CUDNN])
        versions = (environment(f"of-{name}", *pins, owner=owner) for pins in packages)
        lab.host(*(snapshot(env, name=name, gpus=[card], driver=driver) for env in versions))
    return lab


def test_every_call_that_takes_a_selection_uses_or_refuses_each_part(new_lab):
    lab = two_broken_hosts(new_lab(tables={"groups": {"first": ["ws-01"]}}))
    # Each leaves out one host or both.
    parts = {
        "hosts": ["ws-01"],
        "groups": ["first"],
        "owners": ["user1"],
        "statuses": ["degraded"],
        "gpus": ["3060"],
        "versions": ["driver<560", "torch", "cudnn<8"],
        "presences": ["off"],
    }
    assert {*parts} == {*pb.Selection.DESCRIPTOR.fields_by_name}
    calls = [
        ("ListHosts", lambda selection: selection),
        ("ListVerdicts", lambda selection: selection),
        ("ListAlerts", lambda selection: pb.ListAlertsRequest(selection=selection)),
        ("History", lambda selection: pb.HistoryRequest(selection=selection)),
        ("Find", lambda selection: pb.FindRequest(selection=selection)),
        ("Plan", lambda selection: pb.PlanRequest(selection=selection)),
        (
            "Plan",
            lambda selection: pb.PlanRequest(
                selection=selection, edit={"packages": ["nvidia-cudnn-cu12==9.3.0.75"]}
            ),
        ),
    ]
    ignored = []
    for method, request in calls:
        whole = lab.ask(method, request(pb.Selection()))
        for part, value in ((name, term) for name in parts for term in parts[name]):
            try:
                if lab.ask(method, request(pb.Selection(**{part: [value]}))) == whole:
                    ignored.append((method, part, value))
            except InputError as error:
                if "cannot be narrowed" not in str(error):
                    raise
    assert ignored == []


def test_an_environment_or_an_alert_must_meet_the_range_of_each_framework(new_lab):
    lab = two_broken_hosts(new_lab())
    both = environment("both", TF, "torch==2.5.1")
    lab.host(snapshot(both, environment("speech", "torch==2.5.1"), name="ws-03"))
    all_ranges = pb.Selection(versions=["torch>=2.5", "tensorflow>=2.18"])
    listed = {(v.environment_name, v.framework) for v in lab.ask("ListVerdicts", all_ranges)}
    assert listed == {("both", "tensorflow"), ("both", "torch")}
    assert not lab.ask("ListAlerts", pb.ListAlertsRequest(selection=all_ranges))
    either = pb.Selection(versions=["torch>=2.5 or tensorflow>=2.18"])
    assert len(lab.ask("ListVerdicts", either)) == 5
    assert len(lab.ask("ListAlerts", pb.ListAlertsRequest(selection=either))) == 2


def add_silence(lab, **parts):
    ends = int(time.time()) + 600
    return lab.ask("CreateSilence", pb.Silence(reason="away", ends=ends, **parts))[0]


def test_a_silence_on_a_name_that_nothing_has_is_refused_with_the_nearest(new_lab):
    lab = two_broken_hosts(new_lab())
    for part, name, nearest in (
        ("host", "sw-0*", "ws-0"),
        ("owner", "usr2", "user2"),
        ("environment", "of-ws-2", "of-ws-02"),
    ):
        with pytest.raises(InputError, match=f"Nearest: {nearest}"):
            add_silence(lab, **{part: name})
    with pytest.raises(InputError):
        add_silence(lab, host=" ")
    assert not lab.ask("ListSilences", pb.ListSilencesRequest())
    second = lab.ask("ListHosts", pb.Selection())[1]
    add_silence(lab, host=second.id, owner="User2", environment="/home/*/of-*")
    assert {alert.host: alert.silenced for alert in lab.alerts()} == {"ws-01": False, "ws-02": True}


def test_the_nearest_names_give_away_no_hidden_one(new_lab):
    lab = two_broken_hosts(new_lab(hide_users=True))
    alias = lab.ask("ListVerdicts", pb.Selection())[0].owner
    typo = alias[:-1] + ("0" if alias[-1] != "0" else "1")

    def refusal(**parts):
        with pytest.raises(InputError) as caught:
            add_silence(lab, **parts)
        return str(caught.value)

    assert refusal(owner="user1") == refusal(owner="nobody")
    assert f"Nearest: {alias}" in refusal(owner=typo)
    for message in (refusal(owner=typo), refusal(environment="/home/someone/of-ws-01")):
        assert "user1" not in message
        assert "user2" not in message


def test_an_owner_who_has_left_is_found_in_the_alerts_that_ended(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment()), snapshot(environment("vision", TF, OLD_CUDNN)), snapshot())
    request = pb.ListAlertsRequest(selection={"owners": ["user1"]}, ended_since=0)
    assert [alert.state for alert in lab.ask("ListAlerts", request)] == ["resolved"]


@pytest.mark.parametrize(
    ("module", "arguments", "flag"),
    [
        (alerts, "--host ws-01 accept 1234", "--host"),
        (silence, "--json end 1234", "--json"),
        (history, "ws-01 --from 2d --limit 3", "--limit"),
        (history, "ws-01 --against ws-02 --since 2d", "--since"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(module, arguments, flag):
    with pytest.raises(InputError, match=f"^{flag} "):
        CliRunner().invoke(module.command, arguments.split(), catch_exceptions=False)
