"""`gpufleet check` on small trees, through real pynvml and the real reading child."""

import json
import platform

import pytest

from gpufleet_compat.model.versions import is_older
from tests.support.trees import (
    Env,
    cuda_files,
    cudnn_files,
    cudnn_wheel,
    distribution,
    elf,
    tensorflow_wheel,
    toolkit,
    working_env,
    write,
    write_all,
)
from tests.support.workstation import outcome
from tools.stand_in import Card

TF_2_10 = {"cuda": "11.2", "cudnn": "8.1.0", "reaches": (), "targets": ("sm_70", "compute_80")}
TURING = Card("NVIDIA GeForce RTX 2080 Ti", "7.5")
PASCAL = Card("NVIDIA GeForce GTX 1080 Ti", "6.1", slot=2)


def conda_with_2_10(station):
    env = Env.conda(station.home / "miniconda3/envs/dl")
    return env.tensorflow("2.10.1", **TF_2_10).conda_cuda("11.2", "8.1.0")


def test_a_pip_install_with_cuda_is_ok_and_names_what_it_loads(station):
    env = working_env(station.home / "project/.venv")
    verdict = station.verdict()
    assert outcome(verdict) == "ok"
    expected_fields = {
        "environment": str(env.path),
        "environment_name": "project.venv",
        "framework": "tensorflow",
        "version": "2.18.1",
        "gpu": "NVIDIA GeForce RTX 3060",
        "compute_capability": "8.6",
        "driver_version": "580.95.05",
        "cuda_version": "12.5",
        "cudnn_version": "9.3.0",
    }
    assert {key: verdict[key] for key in expected_fields} == expected_fields
    assert verdict["libraries"]["libcudnn.so.9"] == f"{env.site}/nvidia/cudnn/lib/libcudnn.so.9"


def test_an_older_cudnn_over_its_own_is_broken_with_evidence_symptom_and_fix(station):
    env = working_env(station.home / "env").remove("nvidia-cudnn-cu12").add(cudnn_wheel("9.1.0.70"))
    done = station.run("check", env.path, "--json")
    (verdict,) = json.loads(done.stdout)["verdicts"]
    (finding,) = verdict["findings"]
    assert (done.returncode, outcome(verdict)) == (1, "broken cudnn-too-old")
    assert "nvidia-cudnn-cu12 9.1.0.70" in finding["evidence"][0]
    assert "library: 9.1.0 but source was compiled with: 9.3.0" in finding["symptom"]
    assert finding["commands"] == [
        f"{env.path}/bin/python -m pip install 'nvidia-cudnn-cu12>=9.3,<10'"
    ]


def test_cudnn_is_known_by_its_files_even_if_they_were_copied_over_the_package(station):
    env = working_env(station.home / "env")
    write_all(env.site / "nvidia/cudnn/lib", cudnn_files("9.2.1"))
    verdict = station.verdict()
    assert (outcome(verdict), verdict["cudnn_version"]) == ("broken cudnn-too-old", "9.2.1")
    assert "--force-reinstall" in verdict["findings"][0]["fix"]


def test_a_cudnn_for_another_cuda_is_a_mismatch(station):
    working_env(station.home / "env").add(cudnn_wheel("9.20.0.48", cuda="13.0"))
    assert outcome(station.verdict()) == "broken cudnn-mismatch"


def test_a_runpath_that_misses_pips_folders_is_broken_until_the_fix_links_them(station):
    env = Env.venv(station.home / "my project/env").tensorflow(reaches=["cuda_runtime"]).pip_cuda()
    verdict = station.verdict()
    assert outcome(verdict) == "broken cuda-missing cudnn-missing"
    assert f"{env.site}/nvidia" in verdict["findings"][0]["fix"]
    station.apply_fix(verdict)
    assert outcome(station.verdict()) == "ok"


def test_an_rpath_build_inherits_condas_lib_and_a_runpath_build_does_not(station):
    station.install_driver(cards=[TURING])
    old = Env.conda(station.home / "old", "3.7").conda_cuda("10.0", "7.6.5")
    old.tensorflow(
        "1.15.5", "10.0", "7.6.0", name="tensorflow-gpu", reaches=(), targets=["compute_70"]
    )
    new = conda_with_2_10(station)
    assert outcome(station.verdict(old.path)) == "ok"
    broken = station.verdict(new.path)
    assert outcome(broken) == "broken cuda-missing cudnn-missing"
    assert f"{new.path}/lib" in broken["findings"][0]["fix"]
    station.apply_fix(broken)
    assert outcome(station.verdict(new.path)) == "ok"


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (
            "etc/conda/activate.d/cuda.sh",
            "export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$CONDA_PREFIX/lib/",
        ),
        ("conda-meta/state", '{"env_vars": {"LD_LIBRARY_PATH": "PREFIX/lib"}}'),
    ],
)
def test_activation_puts_condas_lib_on_the_path(station, file, content):
    env = conda_with_2_10(station)
    write(env.path / file, content.replace('"PREFIX', f'"{env.path}'))
    assert outcome(station.verdict()) == "ok"


def test_a_kernel_that_does_not_activate_gets_a_notice_and_one_that_sets_the_path_does_not(station):
    env = conda_with_2_10(station)
    write(env.path / "etc/conda/activate.d/cuda.sh", "export LD_LIBRARY_PATH=$CONDA_PREFIX/lib")
    spec = {"argv": [f"{env.path}/bin/python", "-m", "ipykernel_launcher"]}
    kernel = write(station.home / ".local/share/jupyter/kernels/dl/kernel.json", json.dumps(spec))
    verdict = station.verdict()
    assert outcome(verdict) == "ok cuda-missing"
    assert "Jupyter kernel dl would not" in verdict["findings"][0]["summary"]
    assert f"--env LD_LIBRARY_PATH {env.path}/lib" in verdict["findings"][0]["fix"]
    write(
        kernel,
        json.dumps(spec | {"env": {"LD_LIBRARY_PATH": f"{env.path}/lib:${{LD_LIBRARY_PATH}}"}}),
    )
    assert outcome(station.verdict()) == "ok"


def test_an_unknowable_path_gives_unknown_only_where_it_matters(station):
    needs_it = conda_with_2_10(station)
    write(needs_it.path / "etc/conda/activate.d/cuda.sh", "module load cuda/11.2\n")
    has_its_own = working_env(station.home / "own")
    write(has_its_own.path / "bin/activate", "module load cuda/11.2\n")
    # TensorFlow's RUNPATH comes after whatever the module puts on the library path.
    assert outcome(station.verdict(has_its_own.path)) == "unknown undetermined"
    own = ":".join(map(str, has_its_own.site.glob("nvidia/*/lib")))
    script = f"module load cuda/11.2\nexport LD_LIBRARY_PATH={own}:$LD_LIBRARY_PATH\n"
    write(has_its_own.path / "bin/activate", script)
    doubtful = station.verdict(needs_it.path)
    assert doubtful["status"] == "unknown"
    assert "loads an environment module" in " ".join(doubtful["findings"][0]["evidence"])
    assert outcome(station.verdict(has_its_own.path)) == "ok"


def test_an_older_copy_on_the_library_path_shadows_the_right_one(station):
    working_env(station.home / "env")
    stray = write_all(station.home / "old-cudnn", cudnn_files("9.1.0"))
    verdict = station.verdict(library_path=stray)
    assert outcome(verdict) == "broken cudnn-too-old"
    assert f"{stray}/libcudnn_graph.so.9" in verdict["findings"][0]["evidence"][0]
    station.apply_fix(verdict)
    assert outcome(station.verdict(library_path=stray)) == "ok"


def test_a_toolkit_off_the_path_is_named_and_one_on_it_is_used(station):
    Env.venv(station.home / "env", "3.9").tensorflow("2.10.1", **TF_2_10)
    lib64 = toolkit(station.root / "usr/local/cuda-11.8", "11.8") / "lib64"
    write_all(lib64, cudnn_files("8.9.7", "11.8"))
    assert str(lib64) in station.verdict()["findings"][0]["fix"]
    assert outcome(station.verdict(library_path=lib64)) == "ok"
    assert station.json("check", station.home)["toolkits"] == [
        {"path": str(lib64.parent), "version": "11.8"}
    ]


def test_a_library_whose_own_dependency_is_missing_does_not_load(station):
    env = working_env(station.home / "env")
    needy = elf("libcusolver.so.11", ("libnvJitLink.so.12",), runpath="$ORIGIN")
    write(env.site / "nvidia/cusolver/lib/libcusolver.so.11", needy)
    verdict = station.verdict()
    assert outcome(verdict) == "broken cuda-missing"
    assert "libnvJitLink.so.12" in verdict["findings"][0]["summary"]


def test_a_cudnn_without_its_parts_is_missing(station):
    env = working_env(station.home / "env")
    (env.site / "nvidia/cudnn/lib/libcudnn_ops.so.9").unlink()
    verdict = station.verdict()
    # The wheel's record also lists the file, and one step mends both findings.
    assert outcome(verdict) == "broken cudnn-missing package-conflict"
    (command,) = {line for finding in verdict["findings"] for line in finding["commands"]}
    assert "--force-reinstall --no-deps" in command
    assert "nvidia-cudnn-cu12" in command


def test_numpy_2_in_the_user_site_breaks_a_conda_environment_but_not_a_venv(station):
    conda = (
        Env.conda(station.home / "dl", "3.11")
        .tensorflow("2.15.1", "12.2", "8.9.4")
        .pip_cuda("12.2", "8.9.4.25")
    )
    venv = (
        Env.venv(station.home / "venv")
        .tensorflow("2.15.1", "12.2", "8.9.4")
        .pip_cuda("12.2", "8.9.4.25")
    )
    Env(station.home / ".local").numpy("2.1.3")
    assert outcome(station.verdict(venv.path)) == "ok"
    verdict = station.verdict(conda.path)
    assert outcome(verdict) == "broken package-conflict"
    assert ".local/lib/python3.11/site-packages" in verdict["findings"][0]["evidence"][0]
    station.apply_fix(verdict)
    assert outcome(station.verdict(conda.path)) == "ok"


def test_a_cpu_build_written_over_a_gpu_build_is_cpu_only(station):
    working_env(station.home / "env").add(
        tensorflow_wheel("2.17.1", cuda=None, name="tensorflow-cpu")
    )
    verdict = station.verdict()
    assert (outcome(verdict), verdict["version"]) == ("cpu-only cpu-build", "2.17.1")


def test_a_record_without_its_files_is_broken(station):
    env = working_env(station.home / "env")
    (env.site / "tensorflow/__init__.py").unlink()
    assert outcome(station.verdict()) == "broken package-conflict"


def test_a_venv_whose_python_is_gone_is_broken(station):
    env = working_env(station.home / "env")
    (env.path / "bin/python").unlink()
    (env.path / "bin/python").symlink_to("/nonexistent/python3.11")
    assert outcome(station.verdict()) == "broken package-conflict"


def test_each_gpu_of_a_mixed_machine_gets_its_own_verdict(station):
    station.install_driver("570.133.07", [Card(), PASCAL, Card("Quadro M4000", "5.2", slot=3)])
    Env.venv(station.home / "env").tensorflow().pip_cuda(cudnn="9.12.0.46")
    verdicts = station.verdicts()
    assert [verdict["status"] for verdict in verdicts] == ["ok", "broken", "broken"]
    assert outcome(verdicts[1]) == "broken gpu-too-old"
    # One older release serves all three, and brings its own cuDNN.
    assert verdicts[1]["findings"][0]["commands"][0].endswith("'tensorflow[and-cuda]==2.16.2'")
    station.install_driver("570.133.07", [Card(), PASCAL])
    assert ">=9.3,<9.11" in station.verdicts()[1]["findings"][0]["fix"]


def test_a_gpu_with_only_ptx_is_degraded_and_needs_the_paired_driver(station):
    env = Env.venv(station.home / "env").pip_cuda("12.2", "8.9.4.25")
    env.tensorflow("2.15.1", "12.2", "8.9.4", targets=["sm_70", "compute_80"])
    hopper = [Card("NVIDIA H100 PCIe", "9.0")]
    assert outcome(station.install_driver("550.120", hopper).verdict()) == "degraded ptx-jit"
    assert (
        outcome(station.install_driver("525.147.05", hopper).verdict())
        == "broken driver-too-old ptx-jit"
    )
    assert outcome(station.install_driver("525.147.05").verdict()) == "ok"


def test_a_driver_below_the_floor_suggests_a_build_that_it_runs(station):
    station.install_driver("470.256.02")
    working_env(station.home / "env")
    verdict = station.verdict()
    assert outcome(verdict) == "broken driver-too-old"
    assert "tensorflow[and-cuda]==2.14.1" in verdict["findings"][0]["commands"][0]


def test_without_libdevice_tensorflow_is_degraded_and_jax_is_broken(station):
    for env in (working_env(station.home / "tf"), Env.venv(station.home / "jax").jax().pip_cuda()):
        env.remove("nvidia-cuda-nvcc-cu12")
    assert outcome(station.verdict(station.home / "tf")) == "degraded cuda-compiler"
    assert (
        outcome(station.verdict(station.home / "jax", PATH="/nonexistent"))
        == "broken cuda-compiler"
    )


def test_a_cpu_without_avx_breaks_a_wheel_but_not_a_build_from_source(station):
    write(station.root / "proc/cpuinfo", "model name\t: Old\nflags\t\t: sse4_2\n")
    working_env(station.home / "wheel")
    Env.venv(station.home / "source").tensorflow(tag="linux_x86_64").pip_cuda()
    assert outcome(station.verdict(station.home / "wheel")) == "broken cpu-instructions"
    assert outcome(station.verdict(station.home / "source")) == "ok"


@pytest.mark.parametrize(
    ("target", "tag", "expected"),
    [
        ("sse2", "linux_x86_64", "cpu-only cpu-build"),
        ("sse2", "manylinux1_x86_64", "cpu-only cpu-build"),
        ("avx", "linux_x86_64", "broken cpu-instructions cpu-build"),
    ],
)
@pytest.mark.parametrize("version", ["1.14.0", "2.4.1"])
def test_whether_it_needs_avx_is_read_from_its_code(station, version, target, tag, expected):
    write(station.root / "proc/cpuinfo", "model name\t: Old\nflags\t\t: sse4_2\n")
    code = (
        f'__attribute__((target("{target}"))) void _ZN10tensorflow9histogram9Histogram3AddEd'
        "(double *sums, double value) { sums[0] += value; sums[9] += value * value; }"
    )
    env = Env.venv(station.home / "env").tensorflow(version, None, tag=tag)
    env.add({"tensorflow/libtensorflow_framework.so.2": elf("framework.so", code=code)})
    assert outcome(station.verdict()) == expected


def test_the_placeholder_of_tensorflow_gpu_is_no_tensorflow(station):
    placeholder = distribution("tensorflow-gpu", "2.12.0", {})
    beside = working_env(station.home / "beside").add(placeholder)
    # As after `strip`, no record gives the file its size.
    with (beside.site / "tensorflow/python/_pywrap_tensorflow_internal.so").open("ab") as file:
        file.write(b"\0")
    verdict = station.verdict(beside.path)
    assert (outcome(verdict), verdict["version"]) == ("ok", "2.18.1")
    verdict = station.verdict(Env.venv(station.home / "alone").add(placeholder).path)
    assert outcome(verdict) == "broken package-conflict"
    assert verdict["findings"][0]["commands"][1].endswith("pip install tensorflow")


@pytest.mark.skipif(is_older(platform.libc_ver()[1], "2.34"), reason="8.7 works with older ones")
@pytest.mark.parametrize(
    ("cudnn", "expected"),
    [("8.6.0", "broken driver-missing"), ("8.7.0", "broken cuda-missing"), ("8.9.7", "ok")],
)
def test_some_cudnns_need_a_name_with_no_version(station, cudnn, expected):
    env = conda_with_2_10(station).conda_cuda("11.2", cudnn)
    write(env.path / "lib/libnvrtc.so.11.2", elf("libnvrtc.so.11.2"))
    verdict = station.verdict(library_path=env.path / "lib")
    assert outcome(verdict) == expected
    if verdict["findings"]:
        station.apply_fix(verdict)
        assert outcome(station.verdict(library_path=env.path / "lib")) == "ok"


def test_a_build_from_source_is_unknown_while_its_cudnn_could_be_too_old(station):
    env = Env.venv(station.home / "env").tensorflow("2.10.1", **TF_2_10, tag="linux_x86_64")
    folder = write_all(station.home / "cuda", cuda_files("11.2") | cudnn_files("8.2.1", "11.3"))
    assert outcome(station.verdict(env.path, library_path=folder)) == "unknown cudnn-too-old"
    write_all(folder, cudnn_files("8.9.7", "11.8"))
    assert outcome(station.verdict(env.path, library_path=folder)) == "ok"


def test_a_release_newer_than_the_catalogue_is_judged_from_its_files(station):
    env = Env.venv(station.home / "env").tensorflow("2.99.0", "12.9", "9.40.0", name="tf-nightly")
    assert outcome(station.verdict(env.pip_cuda("12.9", "9.40.1.2").path)) == "ok"
    env.remove("nvidia-cudnn-cu12").add(cudnn_wheel("9.39.0.1"))
    assert outcome(station.verdict()) == "broken cudnn-too-old"


def test_three_frameworks_in_one_environment_are_judged_apart(station):
    Env.venv(station.home / "env").tensorflow().torch().jax().pip_cuda("12.4", "9.1.0.70")
    outcomes = {verdict["framework"]: outcome(verdict) for verdict in station.verdicts()}
    assert outcomes == {"tensorflow": "broken cudnn-too-old", "torch": "ok", "jax": "ok"}


def test_torch_has_no_ptx_so_a_newer_gpu_is_broken(station):
    station.install_driver(cards=[Card("NVIDIA GeForce RTX 5090", "12.0")])
    Env.venv(station.home / "env").torch().pip_cuda()
    verdict = station.verdict()
    assert outcome(verdict) == "broken gpu-too-new"
    assert "+cu128 --index-url" in verdict["findings"][0]["commands"][0]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [({"plugin": False}, "cpu-only cpu-build"), ({"jaxlib": "0.4.31"}, "broken package-conflict")],
)
def test_jax_needs_its_parts(station, parts, expected):
    Env.venv(station.home / "env").jax(**parts).pip_cuda()
    assert outcome(station.verdict()) == expected


def test_hiding_every_gpu_is_broken_and_choosing_one_is_not(station):
    working_env(station.home / "env")
    for value in ("", "-1", "1", "NoDevFiles", "GPU-deadbeef"):
        assert outcome(station.verdict(CUDA_VISIBLE_DEVICES=value)) == "broken no-gpu"
    for value in ("0", "0,1", Card().uuid[:12]):
        assert outcome(station.verdict(CUDA_VISIBLE_DEVICES=value)) == "ok"


def test_an_old_jax_plugin_fails_with_no_gpu_until_it_is_told_to_use_the_cpu(bare_station):
    Env.venv(bare_station.home / "env").jax("0.4.30").pip_cuda()
    verdict = bare_station.verdict()
    assert verdict["status"] == "broken"
    bare_station.apply_fix(verdict)
    assert outcome(bare_station.verdict()) == "cpu-only no-gpu"


def test_an_ml_dtypes_for_numpy_2_is_broken_with_numpy_1(station):
    env = Env.venv(station.home / "env").jax().pip_cuda()
    env.add(distribution("ml-dtypes", "0.7.0", {}, ["numpy>=2.0.0"]))
    assert outcome(station.verdict()) == "broken package-conflict"


def test_in_a_uv_project_the_fix_goes_into_the_lock(station):
    project = write(station.home / "project/uv.lock").parent
    working_env(project / ".venv").remove("nvidia-cudnn-cu12").add(cudnn_wheel("9.1.0.70"))
    assert station.verdict()["findings"][0]["commands"][0].startswith(
        f"uv add --project {project} "
    )


def test_the_toolkits_stub_of_libcuda_hides_the_driver(station):
    working_env(station.home / "env")
    stubs = write(station.home / "cuda/lib64/stubs/libcuda.so.1", elf("libcuda.so.1")).parent
    assert outcome(station.verdict(library_path=stubs)) == "broken driver-missing"


def test_with_no_gpu_a_build_runs_on_the_cpu_unless_it_is_linked_to_the_driver(bare_station):
    new = working_env(bare_station.home / "new")
    old = Env.venv(bare_station.home / "old", "2.7")
    old.tensorflow("1.8.0", "9.0", "7.0.5", name="tensorflow-gpu", reaches=())
    verdict = bare_station.verdict(new.path)
    assert (outcome(verdict), verdict["gpu"]) == ("cpu-only no-gpu", None)
    assert outcome(bare_station.verdict(old.path)) == "broken driver-missing no-gpu"


def test_a_path_cannot_inject_into_a_suggested_command(station):
    marker = station.folder / "ran"
    Env.venv(station.home / f"a'; touch {marker.name}; '$(touch {marker.name})").tensorflow(
        reaches=()
    ).pip_cuda()
    station.apply_fix(station.verdict())
    assert outcome(station.verdict()) == "ok"
    assert not list(station.folder.rglob(marker.name))
    odd = Env.venv(station.home / "two\nlines").tensorflow(reaches=()).pip_cuda()
    assert station.verdict(odd.path)["findings"][0]["commands"] == []


def test_tensorflow_1_13_needs_only_the_libraries_that_it_links(station):
    station.install_driver(cards=[TURING])
    env = Env.conda(station.home / "env", "2.7").conda_cuda("10.0", "7.6.5")
    env.tensorflow("1.13.1", "10.0", "7.4.2", name="tensorflow-gpu", targets=["compute_70"])
    links = ("libcudart.so.10.0", "libcublas.so.10.0", "libcusolver.so.10.0", "libcudnn.so.7")
    framework = "libtensorflow_framework.so.2"
    write(env.site / "tensorflow" / framework, elf(framework, links, rpath="$ORIGIN"))
    (env.path / "lib/libcufft.so.10.0").unlink()
    assert outcome(station.verdict()) == "ok"
