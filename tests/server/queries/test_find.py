"""`find`, and the filters of the lists."""

import json

import pytest

import gpufleet
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import XidEvent
from tests.support.lab import Lab
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot
from tests.support.workstation import assert_one_line_error

GIB = 1 << 30


def card(name, capability, slot, gibibytes):
    return gpu(name, capability, slot, memory_bytes=gibibytes * GIB)


def reading(of, load=0.0, used=0, processes=0):
    return {
        "uuid": of.uuid,
        "utilisation_ratio": load,
        "memory_used_bytes": used * GIB,
        "compute_processes": processes,
    }


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("fleet"))
    pair = [card("RTX 3090", "8.6", slot, 24) for slot in (1, 2)]
    busy = [card("RTX 4090", "8.9", slot, 24) for slot in (1, 2)]
    old, laptop = card("GTX 1080 Ti", "6.1", 1, 11), card("RTX 4070 Laptop GPU", "8.9", 1, 8)
    torch = environment("llm", "torch==2.5.1", owner="user2")
    for name, driver, cards, environments, readings in [
        (
            "pair",
            "570.133.07",
            pair,
            [environment(), torch],
            [reading(pair[0], 0.03, 6), reading(pair[1])],
        ),
        ("busy", "580.95.05", busy, [], [reading(busy[0], 0.9), reading(busy[1], processes=1)]),
        ("old", "470.256.02", [old], [environment("v", TF, OLD_CUDNN)], [reading(old)]),
        ("laptop", "550.120", [laptop], [torch], [{"uuid": laptop.uuid, "asleep": True}]),
        ("mute", "550.120", [old], [], [{"uuid": old.uuid, "temperature_celsius": 30}]),
        ("off", "550.120", [old], [], [reading(old)]),
    ]:
        host = lab.host(snapshot(*environments, name=name, driver=driver, gpus=cards))
        host.beat(readings=readings)
    host.reporter.goodbye("shutdown")
    wait_until(lambda: sum(bool(row.readings) for row in lab.ask("ListHosts", pb.Selection())) == 5)
    yield lab
    lab.close()


def search(fleet, **request):
    (reply,) = fleet.ask("Find", pb.FindRequest(**request))
    return [(vacancy.host, vacancy.free_bytes // GIB) for vacancy in reply.gpus], dict(
        reply.left_out
    )


def test_idle_gpus_come_by_free_memory_and_the_rest_are_accounted_for(fleet):
    assert search(fleet) == (
        [("pair", 24), ("pair", 18), ("old", 11), ("laptop", 8)],
        {"busy": 2, "no-reading": 1, "offline": 1},
    )


def test_memory_count_and_model_narrow_it(fleet):
    assert search(fleet, free_bytes=20 * GIB)[0] == [("pair", 24)]
    assert search(fleet, count=2)[0] == [("pair", 24), ("pair", 18)]
    assert search(fleet, count=2, free_bytes=20 * GIB)[0] == []
    assert search(fleet, selection={"gpus": ["laptop"]}) == ([("laptop", 8)], {})


def test_packages_are_judged_on_each_hosts_gpu_and_driver(fleet):
    gpus, left_out = search(fleet, packages=["torch==2.5.1"])
    assert [host for host, _ in gpus] == ["pair", "pair", "laptop"]
    assert left_out["driver-too-old"] == 1
    assert search(fleet, packages=["tensorflow-cpu==2.17.1"])[0] == []
    for packages, why in (
        (["numpy"], "Name one"),
        (["torch==99.0"], "cannot be told"),
        (["torch==2.5.1", "torch==2.7.1"], "Keep one"),
    ):
        with pytest.raises(InputError, match=why):
            search(fleet, packages=packages)


@pytest.mark.parametrize(
    ("selection", "names"),
    [
        ({"gpus": ["rtx3090", "LAPTOP"]}, "laptop pair"),
        ({"presences": ["Off"]}, "off"),
        ({"versions": ["driver<550"]}, "old"),
        ({"versions": ["driver <= 550"]}, "laptop mute off old"),
        ({"versions": ["driver>550,<580"]}, "pair"),
        ({"versions": ["capability>=8.9"]}, "busy laptop"),
        ({"versions": ["PyTorch>=2.4,<2.7"]}, "laptop pair"),
        ({"versions": ["cudnn==9.3"]}, "pair"),
        ({"versions": ["torch"], "owners": ["user1"]}, ""),
        ({"statuses": ["BROKEN"], "owners": ["user1"]}, "old"),
    ],
)
def test_hosts_and_verdicts_are_filtered_alike(fleet, selection, names):
    wanted = pb.Selection(**selection)
    assert [row.name for row in fleet.ask("ListHosts", wanted)] == names.split()
    assert sorted({row.host for row in fleet.ask("ListVerdicts", wanted)}) == names.split()


@pytest.mark.parametrize("text", ["550", "drivr<550", "driver<new", "driver<550,", "cuda~12"])
def test_a_range_that_makes_no_sense_is_refused_with_an_example(fleet, text):
    with pytest.raises(InputError, match="driver<550"):
        fleet.ask("ListHosts", pb.Selection(versions=[text]))


def test_the_command_takes_a_requirements_file_as_windows_saves_it(fleet, bare_station):
    file = bare_station.folder / "requirements.txt"
    file.write_text("numpy\r\nTorch==2.5.1\r\n", encoding="utf-16")
    arguments = "find", "-r", file, "--memory", "16GB"
    answer = bare_station.json(*arguments, GPUFLEET_TOKEN=fleet.admin)
    assert [vacancy["host"] for vacancy in answer["gpus"]] == ["pair", "pair"]
    text = bare_station.run(*arguments, GPUFLEET_TOKEN=fleet.admin).stdout
    assert "18.0 of 24 GiB" in text
    assert "6 GPUs left out: 4 with too little memory, 2 busy." in text


def test_with_an_owner_a_hosts_status_is_that_of_their_environments(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment(), environment("v", TF, OLD_CUDNN, owner="user2")))
    broken = [pb.Selection(owners=[owner], statuses=["broken"]) for owner in ("user1", "user2")]
    assert [len(lab.ask("ListHosts", selection)) for selection in broken] == [0, 1]


def test_the_command_says_what_it_judged_and_what_would_help(fleet, bare_station):
    def find(*arguments):
        return bare_station.run("find", *arguments, GPUFLEET_TOKEN=fleet.admin)

    output = find("tensorflow", "2.18.1").stdout
    assert output.startswith("For tensorflow 2.18.1:\nNo GPU fits.")
    assert "pip install" in output
    assert_one_line_error(find("torch==2.5.1", "--python", "3.6"), 2, "wheels are for Python 3.9")
    assert_one_line_error(find("requirements.txt"), 2, "Cannot read requirements.txt")
    assert_one_line_error(find("--memory", "16000"), 2, "16000M")
    assert_one_line_error(find("--memory", "8G", "--memory", "9G"), 2, "Give it once")


def test_when_nothing_fits_the_lasting_reason_is_given(fleet, bare_station):
    output = bare_station.run(
        "find", "torch", "--memory", "500G", GPUFLEET_TOKEN=fleet.admin
    ).stdout
    assert "No GPU has 500 GiB of memory. The largest has 24 GiB." in output
    assert "driver" not in output
    assert search(fleet, packages=["torch"], count=3) == ([], {"too-few-on-host": 8})


def test_a_job_with_a_gpu_package_that_is_not_judged_is_never_ok(fleet, bare_station):
    def find(*packages):
        return bare_station.run("find", "torch==2.5.1", *packages, GPUFLEET_TOKEN=fleet.admin)

    plain, with_taichi = find("pandas"), find("taichi")
    assert (plain.returncode, with_taichi.returncode) == (0, 4)
    assert "Not judged: pandas." in plain.stdout
    assert "GPU packages that were not judged: taichi." in with_taichi.stdout
    (reply,) = fleet.ask("Find", pb.FindRequest(packages=["torch==2.5.1", "taichi"]))
    assert {vacancy.status for vacancy in reply.gpus} == {"unknown"}


def test_condas_packages_and_constraints_are_judged(fleet):
    def hosts(**request):
        return {host for host, _ in search(fleet, **request)[0]}

    assert "old" not in hosts(conda_packages=["pytorch=2.3.1", "pytorch-cuda=12.1"])
    assert "old" in hosts(conda_packages=["pytorch=2.3.1", "pytorch-cuda=11.8"])
    assert hosts(packages=["torch"], constraints=["torch==1.7.1"]) == {"old"}
    tensorflow = {"packages": ["tensorflow==2.10.1", "numpy<2"]}
    assert not hosts(**tensorflow)
    assert "pair" in hosts(**tensorflow, conda_packages=["cudatoolkit=11.2", "cudnn=8.1.0"])


@pytest.mark.parametrize(
    "asked",
    [
        {"selection": {"versions": ["cuda>=12"]}},
        {"selection": {"owners": ["user1"]}},
        {"python": "3.11"},
    ],
)
def test_what_find_would_not_use_is_refused(fleet, asked):
    with pytest.raises(InputError):
        search(fleet, **asked)


def test_only_cards_that_a_job_can_have_are_offered(new_lab):
    lab = new_lab()
    facts = [
        {},
        {"unified_memory": True},
        {"compute_mode": "exclusive-process"},
        {"compute_mode": "prohibited"},
        {"mig_enabled": True, "mig_instances": 0},
        {"mig_enabled": True, "mig_instances": 2},
        {"recovery_action": "reset"},
        {},
    ]
    cards = [gpu("A100", "8.0", slot, **fact) for slot, fact in enumerate(facts, 1)]
    restart, reset = (XidEvent(xid=x, pci_address=f"0000:0{s}:00") for x, s in ((94, 1), (119, 8)))
    lab.host(snapshot(gpus=cards)).beat(readings=map(reading, cards), xid_events=[restart, reset])
    wait_until(lambda: "no-reading" not in search(lab)[1])
    (reply,) = lab.ask("Find", pb.FindRequest())
    assert {vacancy.uuid for vacancy in reply.gpus} == {card.uuid for card in cards[:3]}
    assert reply.left_out == {"no-gpu": 2, "mig": 1, "driver-stuck": 2}


def test_a_project_that_runs_nowhere_gets_an_edit(fleet, tmp_path):
    file = tmp_path / "requirements.txt"
    file.write_text("tensorflow==2.18.1\n")
    client = gpufleet.Client(fleet.admin)
    (step,) = client.find(requirements=tmp_path)["example"]["findings"][0]["steps"]
    assert step["value"] == "tensorflow[and-cuda]==2.18.1\n"
    file.write_text(step["value"])
    assert client.find(requirements=tmp_path)["total"]


def test_the_edit_goes_past_the_near_builds_whose_cuda_no_host_has(fleet, tmp_path):
    file = tmp_path / "requirements.txt"
    file.write_text("tensorflow-gpu==1.15.0\n")
    client = gpufleet.Client(fleet.admin)
    (step,) = client.find(requirements=tmp_path)["example"]["findings"][0]["steps"]
    assert step["action"] == "edit"
    file.write_text(step["value"])
    assert client.find(requirements=tmp_path)["total"]


def test_a_fix_for_typed_packages_names_no_made_up_python(fleet):
    example = gpufleet.Client(fleet.admin).find("tensorflow==2.18.1")["example"]
    assert example["findings"][0]["commands"][0].startswith("python -m pip install")


def test_a_dockerfile_runs_on_its_images_cuda(fleet, bare_station, tmp_path):
    def find(image):
        (tmp_path / "Dockerfile").write_text(f"FROM {image}\nRUN pip install tensorflow==2.18.1")
        done = bare_station.run("find", str(tmp_path), "--json", GPUFLEET_TOKEN=fleet.admin)
        return json.loads(done.stdout)

    assert "pair" in [each["host"] for each in find("tensorflow/tensorflow:2.18.1-gpu")["gpus"]]
    assert "pair" in [e["host"] for e in find("nvidia/cuda:12.8.1-cudnn-devel-ubuntu24.04")["gpus"]]
    assert "pair" not in [e["host"] for e in find("nvidia/cuda:12.9.1-cudnn-devel-ubi9")["gpus"]]
    assert find("python:3.11")["total"] == 0


def test_plan_takes_a_projects_folder(fleet, bare_station, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM python:3.11\nRUN pip install torch==2.14.1")
    done = bare_station.run("plan", str(tmp_path), "--json", GPUFLEET_TOKEN=fleet.admin)
    changes = {(each["was"], each["status"]) for each in json.loads(done.stdout)["verdicts"]}
    assert (done.returncode, changes) == (1, {("ok", "broken")})
