import pytest

from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.snapshot import take_snapshot
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.what_if.edit_parser import FieldError, parse_edit
from gpufleet_compat.what_if.edits import WhatIf, matches_environment
from gpufleet_compat.what_if.safe_drivers import driver_fails, safe_among, try_branches
from gpufleet_proto.fleet_pb2 import Edit
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot
from tests.support.trees import Env, cudnn_files, toolkit, working_env, write, write_all

PASCAL = gpu("GTX 1080 Ti", "6.1")


def effect(facts, **edit):
    verdicts = WhatIf([Edit(**edit)]).predict(JudgedSnapshot(facts)).verdicts
    return [
        (
            verdict.environment_name,
            verdict.was,
            verdict.status,
            *(f.cause for f in verdict.findings[:1]),
        )
        for verdict in verdicts
    ]


def branches_for(facts, **edit):
    trials = try_branches(JudgedSnapshot(facts), WhatIf([Edit(**edit)]).edited(facts))
    return safe_among([trials], driver_fails(facts))


@pytest.fixture
def with_toolkit(station, monkeypatch):
    """One environment on the host's CUDA 11.8 and cuDNN 8.8, and one with its own from pip."""
    lib64 = toolkit(station.root / "usr/local/cuda-11.8", "11.8") / "lib64"
    write_all(lib64, cudnn_files("8.8.0", "11.8"))
    shared = Env.venv(station.home / "shared", "3.9")
    shared.tensorflow("2.10.1", "11.2", "8.1.0", reaches=(), targets=["compute_80"])
    write(shared.path / "bin/activate", f"export LD_LIBRARY_PATH={lib64}")
    working_env(station.home / "own")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(station.driver.folder))
    return take_snapshot(Scope((str(station.home),), host_root=str(station.root), for_caller=True))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"remove_cuda": "11.8"}, "cuda-missing"),
        ({"remove_cuda": "11", "cuda": "12.4"}, "cuda-missing"),
        ({"remove_cudnn": "8"}, "cudnn-missing"),
        ({"remove_cudnn": "8.8", "cudnn": "9.3"}, "cudnn-missing"),
        ({"cudnn": "8.0.5"}, "cudnn-too-old"),
        ({"remove_cuda": "11.8", "cuda": "11.7"}, None),
        ({"cuda": "12.4"}, None),
        ({"cudnn": "8.9.7"}, None),
        ({"remove_cuda": "12.5"}, None),
    ],
)
def test_a_change_to_the_hosts_libraries_touches_only_what_relies_on_them(
    with_toolkit, edit, cause
):
    assert effect(with_toolkit, **edit) == ([("shared", "ok", "broken", cause)] if cause else [])


def test_packages_go_into_a_real_environment(with_toolkit):
    assert effect(with_toolkit, packages=[OLD_CUDNN]) == [("own", "ok", "broken", "cudnn-too-old")]
    assert effect(with_toolkit, packages=["numpy==2.1.0"]) == [
        ("shared", "ok", "broken", "package-conflict")
    ]
    assert effect(with_toolkit, packages=["tensorflow[and-cuda]==2.19.0"]) == []


def test_installing_torch_breaks_the_tensorflow_beside_it():
    facts = snapshot(environment("vision"), environment("other"))
    assert effect(facts, packages=["torch==2.5.1"]) == []
    assert effect(facts, packages=["torch==2.5.1"], environments=["vis*"]) == [
        ("vision", "ok", "broken", "cudnn-too-old")
    ]


def test_a_driver_can_break_one_thing_and_heal_another():
    facts = snapshot(
        environment("new", "torch==2.14.1"),
        environment("old"),
        gpus=[gpu(), gpu("GTX 1080 Ti", "6.1", 2)],
    )
    assert sorted(effect(facts, driver="590")) == [
        ("new", "broken", "ok"),
        ("old", "ok", "broken", "driver-drops-gpu"),
    ]


def test_a_new_gpu_model_is_judged_with_the_driver_that_is_there():
    facts = snapshot(environment("one", "torch==2.5.1"))
    assert effect(facts, gpu="rtx4090") == []
    assert effect(facts, gpu="RTX 5090") == [("one", "ok", "broken", "driver-too-old")]
    assert effect(facts, gpu="RTX 5090", driver="580") == [("one", "ok", "broken", "gpu-too-new")]


def test_safe_branches_run_from_what_the_builds_need_to_the_last_for_the_gpu():
    branches = branches_for(snapshot(environment("one", TF), gpus=[PASCAL]))
    assert (branches[0], branches[-1]) == (525, 580)
    bare = branches_for(snapshot(gpus=[gpu("RTX 4090", "8.9")]))
    assert bare[0] == 520


def test_the_original_is_left_alone():
    facts = snapshot(environment())
    before = facts.SerializeToString(deterministic=True)
    effect(facts, driver="470", gpu="T4", cuda="12.1", packages=["torch==2.5.1"])
    assert facts.SerializeToString(deterministic=True) == before


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        *(
            ({"driver": text}, "driver")
            for text in ("latest", "", "580,590", "590,580", "580 or 590")
        ),
        ({"gpu": "RTX 3061"}, "gpu"),
        ({"cuda": "none"}, "cuda"),
        ({"remove_cudnn": "8 or 9"}, "remove_cudnn"),
        ({"module": "closed"}, "module"),
        ({"environments": ["a"]}, "environment"),
        ({"packages": ["torch==99"]}, "packages"),
        ({"packages": ["torch==2.5.1", "torch==2.6.0"]}, "packages"),
    ],
)
def test_an_edit_that_makes_no_sense_is_refused_by_its_field(edit, field):
    with pytest.raises(FieldError) as raised:
        WhatIf([Edit(**edit)])
    assert raised.value.field == field


@pytest.mark.parametrize(
    ("field", "known", "not_known"),
    [
        (
            "driver",
            ["590", "537.13", "425.31", "580.95.05", "none"],
            ["950", "600", "540", "340.108"],
        ),
        ("cuda", ["12", "12.4.1", "8.0"], ["99", "12.7", "14", "7.5"]),
        ("cudnn", ["9", "8.9.7", "9.17"], ["10", "9.99", "8.10", "4"]),
    ],
)
def test_releases_that_the_catalogue_lacks_are_flagged(field, known, not_known):
    doubted = [v for v in known + not_known if parse_edit(Edit(**{field: v})).uncatalogued]
    assert doubted == not_known


@pytest.mark.parametrize("package", ["torch", "torch>=2.0", "torch<3"])
def test_a_range_that_the_installed_release_suits_touches_nothing(package):
    before = JudgedSnapshot(snapshot(environment("one", "torch==2.5.1")))
    assert not WhatIf([Edit(packages=[package])]).predict(before).applies


def test_a_condition_is_read_with_each_environments_own_python():
    facts = snapshot(*(environment(f"py{v}", "torch==2.5.1", python=v) for v in ("3.10", "3.12")))
    lines = ["torch==2.9.0+cu130; python_version == '3.10'", "jax; python_version > '3.12'"]
    assert effect(facts, packages=lines) == [("py3.10", "ok", "broken", "driver-too-old")]


def test_another_python_is_not_judged():
    edit = Edit(conda_packages=["python=3.9"], packages=["torch"])
    prediction = WhatIf([edit]).predict(
        JudgedSnapshot(snapshot(environment("one", "torch==2.5.1")))
    )
    assert "python" in prediction.not_judged["/home/user1/one"]


def test_a_framework_that_would_arrive_broken_is_listed():
    facts = snapshot(environment("one", "jax==0.4.30"), driver="470.256.02")
    arrived = effect(facts, packages=["torch==2.14.1"], environments=["one"])
    assert arrived == [("one", "none", "broken", "driver-too-old")]


def test_a_new_card_needs_the_module_that_is_loaded_unless_the_driver_is_changed_too():
    facts = snapshot(environment("one", "torch==2.14.1"), driver="580.95.05")
    facts.driver.module_is_open = False
    assert effect(facts, gpu="RTX 5090") == [("one", "ok", "broken", "driver-drops-gpu")]
    assert effect(facts, gpu="RTX 5090", module="open") == []
    assert effect(facts, gpu="RTX 5090", driver="590") == []


def test_a_module_drops_only_the_cards_that_need_the_other():
    facts = snapshot(environment("one"), gpus=[gpu(slot=2, bound_to="nvidia"), PASCAL])
    (verdict,) = WhatIf([Edit(module="open")]).predict(JudgedSnapshot(facts)).verdicts
    assert (verdict.gpu, verdict.status) == ("GTX 1080 Ti", "broken")


def test_no_driver_is_safe_for_cards_that_need_different_modules():
    assert branches_for(snapshot(gpus=[PASCAL, gpu("RTX 5090", "12.0", 2)])) == []


def test_a_restart_frees_a_stuck_card_but_only_a_new_card_replaces_failed_memory():
    stuck, failed = (
        snapshot(environment("one"), gpus=[gpu(**fault)])
        for fault in ({"recovery_action": "reset"}, {"row_remap_failed": True})
    )
    assert (
        effect(stuck, driver="570") == effect(failed, gpu="RTX 4090") == [("one", "broken", "ok")]
    )
    assert effect(failed, driver="570") == []


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("vision", r"C:\Users\user1\Vision", True),
        (r"c:\users\*\VISION", r"C:\Users\user1\Vision", True),
        ("vision", "/home/user1/Vision", False),
        ("/home/user1/vision/", "/home/user1/vision", True),
        ("run[1]", "/home/user1/run[1]", True),
    ],
)
def test_an_environment_is_matched_as_its_own_system_compares_names(pattern, path, matches):
    assert matches_environment([pattern], path) == matches


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        ("nvidia-cudnn-cu12==8.9.7.29", "cudnn-missing"),
        ("nvidia-cudnn-cu12<9.2", "cudnn-too-old"),
        ("nvidia-cudnn-cu12<9", "cudnn-missing"),
        ("nvidia-cudnn-cu12>=9.1", None),
        ("nvidia-cudnn-cu12>=9.5,<9.9", None),
    ],
)
def test_a_pinned_or_ranged_package_replaces_its_old_files(with_toolkit, package, cause):
    expected = [("own", "ok", "broken", cause)] if cause else []
    assert effect(with_toolkit, packages=[package], environments=["own"]) == expected


def test_a_lower_bound_alone_can_break(with_toolkit):
    broken = effect(with_toolkit, packages=["numpy>=2"])
    assert broken == [("shared", "ok", "broken", "package-conflict")]


@pytest.mark.parametrize(("python", "outcomes"), [("3.11", []), ("3.12", ["broken"])])
def test_a_range_stands_for_the_newest_release_that_this_python_can_install(python, outcomes):
    facts = snapshot(environment("own", TF, "numpy==1.26.4", python=python))
    assert [changed[2] for changed in effect(facts, packages=["numpy>=2"])] == outcomes


def test_where_the_driver_has_failed_the_safe_branches_are_those_that_fix_it():
    facts = snapshot(environment("one", TF), gpus=[PASCAL], driver="590.48.01")
    branches = branches_for(facts)
    assert (branches[0], branches[-1]) == (525, 580)


def test_a_plan_says_that_it_takes_another_packages_release_on_trust():
    assumed = parse_edit(Edit(packages=["numpy==99"])).assumed
    assert assumed[-1].startswith("numpy==99: taken to exist, and to work unless known to fail.")


@pytest.mark.parametrize("failure", [{"module": "525.60.13"}, {"driver": "none"}])
@pytest.mark.parametrize(
    ("driver", "after"),
    [
        ("470", ("broken", "driver-too-old")),
        ("580", ("ok",)),
        ("590", ("broken", "driver-drops-gpu")),
    ],
)
def test_a_failed_driver_does_not_make_every_other_one_safe(failure, driver, after):
    facts = snapshot(environment("speech", "torch==2.6.0"), gpus=[PASCAL], **failure)
    assert effect(facts, driver=driver) == [("speech", "broken", *after)]
    assert 580 in branches_for(facts)


def test_what_would_stay_broken_anyway_is_not_blamed_on_the_driver():
    facts = snapshot(environment("vision", TF, OLD_CUDNN), module="525.60.13")
    assert effect(facts, driver="470") == []
