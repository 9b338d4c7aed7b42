from gpufleet_proto import fleet_pb2 as pb
from tests.support.image_facts import host, image, running, spec
from tests.support.services import get
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot

FIRING, FIXED = ("incompatible-upgrade", "firing"), ("incompatible-upgrade", "mended")
STALE = spec(stale=True)


def test_a_tag_pulled_anew_that_breaks_raises_the_alert_until_it_is_put_back(lab):
    good, bad = image(TF), image(f"{TF} {OLD_CUDNN}")
    reporting = lab.host(host(good), host(bad))
    (alert,) = lab.alerts()
    assert alert.verdicts[0].image == "train:v1"
    assert {"image", "nvidia-cudnn-cu12"} <= {change.what for change in alert.changes}
    assert alert.rollback == [f"docker tag {good.image.digest[7:19]} train:v1"]
    assert lab.ask("History", pb.HistoryRequest())[0].verdicts[0].environment_name == "train:v1"
    reporting.report(host(good))
    assert lab.states() == [FIXED]


def test_a_new_pull_that_keeps_its_python_elsewhere_is_still_compared(new_lab):
    lab, moved = new_lab(), image(NVIDIA_REQUIRE_CUDA="cuda>=13.0")
    moved.path = "/opt/conda"
    lab.host(host(image()), host(moved))
    assert lab.states() == [FIRING]


def test_neither_the_first_report_of_images_nor_a_badly_started_container_is_an_upgrade(new_lab):
    lab, broken = new_lab(), image(name="new:v2", NVIDIA_REQUIRE_CUDA="cuda>=13.0")
    facts = {"specs": [STALE], "docker": "28.0"}
    reporting = lab.host(snapshot(), host(broken, image(), **facts))
    reporting.report(host(broken, running(image(), has_gpu_device=False), **facts))
    assert lab.alerts() == []
    assert [entry.is_first_report for entry in lab.ask("History", pb.HistoryRequest())] == [True]
    assert {series["cause"] for series in lab.series("gpufleet_environment_status")} == {
        "driver-too-old",
        "container-runtime",
    }


def test_a_stale_spec_is_planned_then_alerted_and_hides_no_other_failure(new_lab):
    lab, upgraded = new_lab(), {"driver": "570.86.15"}
    reporting = lab.host(host(environments=[environment()], specs=[spec()]))
    (plan,) = lab.ask("Plan", pb.PlanRequest(edit=upgraded))
    reporting.report(host(environments=[environment()], specs=[STALE], **upgraded))
    (alert,) = lab.alerts()
    assert plan.verdicts[0].findings == alert.verdicts[0].findings
    assert alert.summary.startswith("A change broke the GPU for containers: driver 550.120 to")
    assert lab.series("gpufleet_gpu_fault") == []
    assert "container-runtime" not in lab.ask("Find", pb.FindRequest())[0].left_out
    broken = [environment("vision", TF, OLD_CUDNN)]
    reporting.report(host(environments=broken, specs=[STALE], **upgraded))
    assert lab.states() == [FIRING, FIRING]
    reporting.report(host(environments=[environment()], specs=[spec("570.86.15")], **upgraded))
    assert lab.states() == [FIXED, FIXED]


def test_two_users_images_of_one_name_stay_apart_and_hidden_users_stay_hidden(new_lab):
    lab = new_lab(hide_users=True)
    own = [image(name="train:v1", engine="apptainer", owner=user) for user in ("user1", "user3")]
    shared = running(image(name="user2/model:v1"), has_gpu_device=False)
    lab.host(host(*own, shared), host(*own, shared, driver="470.256.02"))
    verdicts = lab.ask("ListVerdicts", pb.Selection())
    assert len({verdict.environment for verdict in verdicts}) == 3
    assert len(lab.series("gpufleet_image_info")) == 3
    name = verdicts[0].environment_name
    assert verdicts[0].last_running == 86400
    page = get(f"{lab.server.http_url}/environment?host=ws-07&name={name}")
    assert "Run by" in page
    shown = [verdicts, lab.alerts(), lab.ask("History", pb.HistoryRequest()), lab.metrics(), page]
    assert not any(user in str(shown) for user in ("user1", "user2", "user3"))
