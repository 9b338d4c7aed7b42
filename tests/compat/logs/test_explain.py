import pytest

from gpufleet_compat.explanation import explain
from gpufleet_compat.model.status import Cause
from tests.compat.logs.samples import (
    AVX_NOTICE,
    CONVOLUTION,
    GPU_IN_USE,
    NO_DEVICE,
    SAMPLES,
    TF,
    cudnn,
    not_loaded,
    traceback,
)


def causes_and_roles(log: str) -> list[tuple[str, str]]:
    return [(finding.cause, finding.role) for finding in explain([log])]


@pytest.mark.parametrize("name", SAMPLES)
def test_first_finding(name):
    log, cause, role = SAMPLES[name]
    assert causes_and_roles(log)[0] == (cause, role)


def test_the_samples_cover_every_cause():
    assert {cause for _, cause, _ in SAMPLES.values()} == set(Cause.__args__)


@pytest.mark.parametrize(
    "log",
    [
        "",
        "Epoch 1/3 on cuda:0, loss 0.31, Mean Squared Error: 0.2\nError: 0.05\n",
        "UserWarning: optional backend skipped (ImportError: no module named 'apex')\n",
        "Exception ignored in: <function Pool.__del__>\n" + traceback("OSError: closed"),
        traceback("ValueError: bad sample") + "step done\n" * 50_000,
    ],
    ids=["empty", "metrics", "quoted", "at shutdown", "survived"],
)
def test_no_findings(log):
    assert causes_and_roles(log) == []


def test_findings_are_ordered_fatal_then_side_issue_then_notice():
    assert causes_and_roles(
        AVX_NOTICE + NO_DEVICE + traceback("FileNotFoundError: /data/gpu/a.csv")
    ) == [
        ("not-stack", "fatal"),
        ("no-gpu", "side-issue"),
        ("not-stack", "notice"),
    ]


def test_routine_lines_are_mentioned_only_when_there_is_nothing_else():
    assert causes_and_roles(GPU_IN_USE + traceback("KeyError: 1")) == [("not-stack", "fatal")]


def test_a_module_that_runs_a_program_is_not_being_imported():
    frame = '  File "/env/site-packages/tool/__main__.py", line 9, in <module>\n    main()\n'
    assert causes_and_roles(traceback(frame + "TypeError: no len()")) == [("undetermined", "fatal")]


def test_repeats_do_not_hide_an_earlier_value():
    log = not_loaded("libcublas.so.11") + not_loaded("libnvinfer.so.7") * 500
    assert causes_and_roles(log)[0] == ("cuda-missing", "side-issue")


def test_a_symptom_joins_its_cause():
    [finding] = explain([cudnn("8.0.4", "8.1.0") + traceback(CONVOLUTION)])
    assert "convolution" in finding.symptom
    assert len(finding.evidence) == 2


def test_a_symptom_alone_is_not_called_broken():
    assert [finding.status for finding in explain([CONVOLUTION])] == ["unknown"]


def test_an_unknown_cuda_error_is_not_blamed_on_the_program():
    [finding] = explain([traceback("RuntimeError: CUDA error: something new")])
    assert finding.cause == "undetermined"


def test_a_gpu_in_use_refutes_an_earlier_warning():
    log = TF + "Could not find cuda drivers on your machine\n" + GPU_IN_USE
    assert causes_and_roles(log) == [("not-stack", "notice")]


def test_the_root_of_a_chain_counts_but_an_earlier_crash_does_not():
    first, last = traceback("RuntimeError: Found no NVIDIA driver on your system"), "KeyError: 1"
    link = "During handling of the above exception, another exception occurred:\n"
    assert causes_and_roles(first + link + traceback(last)) == [("driver-missing", "fatal")]
    assert causes_and_roles(first + traceback(last))[0] == ("not-stack", "fatal")


def test_a_launcher_does_not_hide_its_workers_error():
    worker = "".join(f"[rank0]: {line}\n" for line in traceback("KeyError: 1").splitlines())
    [finding] = explain([worker + traceback("torch.distributed.ChildFailedError: \n====")])
    assert "KeyError" in finding.symptom


def test_source_code_in_a_notebook_traceback_is_no_message():
    log = """RuntimeError                Traceback (most recent call last)
    301     raise AssertionError("Torch not compiled with CUDA enabled")
    302 except ImportError:
--> 303 torch._C._cuda_init()

RuntimeError: No CUDA GPUs are available"""
    assert causes_and_roles(log) == [("no-gpu", "fatal")]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (not_loaded("cudart64_101.dll"), "cudatoolkit=10.1"),
        (not_loaded("libcudart.so.11.0") + not_loaded("libcusolver.so.10"), "cudatoolkit=11.0"),
        (not_loaded("libcublas.so.12"), "tensorflow[and-cuda]"),
        (f"{TF}Couldn't open CUDA library libcudnn.so.7\n{TF}", "cudnn=7"),
        (cudnn("9.1.0", "9.3.0"), "nvidia-cudnn-cu12==9.3."),
        (
            "jaxlib version 0.4.23 is newer than and incompatible with jax version 0.4.20",
            "jaxlib==0.4.20",
        ),
    ],
)
def test_commands_use_the_versions_in_the_log(log, expected):
    assert expected in explain([log])[0].commands[0]


def test_a_log_cannot_write_a_command_or_steer_the_terminal():
    log = "Could not load dynamic library 'libcudnn.so.8; touch x\x1b]0;title\x07'"
    [finding] = explain([log])
    assert list(finding.commands) == ["conda install -c conda-forge cudnn=8"]
    assert finding.evidence[0].isprintable()
