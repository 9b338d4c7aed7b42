import json

import pytest
import yaml

from gpufleet_agent.hardware.container_runtime import read_container_runtime
from gpufleet_proto.facts_pb2 import Probe
from tests.support.cdi import LIBRARIES, install_toolkit, spec_for
from tests.support.trees import write


@pytest.mark.parametrize(("name", "dump"), [("a.yaml", yaml.dump), ("a.json", json.dumps)])
def test_a_spec_lists_the_files_that_are_gone(tmp_path, name, dump):
    install_toolkit(tmp_path)
    library = write(tmp_path / f"{LIBRARIES[1:]}/libcuda.so.550.120")
    write(tmp_path / "etc/cdi" / name, dump(spec_for("550.120")))
    write(tmp_path / "etc/cdi/other.yaml", "kind: example.com/fpga\n")
    (spec,) = read_container_runtime(str(tmp_path)).cdi_specs
    assert (spec.path, spec.devices, spec.missing_files) == (f"/etc/cdi/{name}", ["0", "all"], [])
    assert spec.enables_cuda_compat
    library.unlink()
    (spec,) = read_container_runtime(str(tmp_path)).cdi_specs
    assert spec.missing_files == [spec.libcuda] == [f"{LIBRARIES}/libcuda.so.550.120"]


@pytest.mark.parametrize(
    "rest",
    ["", "devices: 3", "devices: [[]]", "devices: {a: b}", "\t[", "devices: " + "[" * 2000],
    ids=lambda text: text[:12],
)
def test_a_damaged_spec_is_unreadable(tmp_path, rest):
    write(tmp_path / "etc/cdi/gpus.yaml", f"kind: nvidia.com/gpu\n{rest}")
    (spec,) = read_container_runtime(str(tmp_path)).cdi_specs
    assert spec.probe.state == Probe.UNREADABLE


def test_the_unit_regenerates_only_its_own_file(tmp_path):
    def regenerated():
        specs = read_container_runtime(str(tmp_path)).cdi_specs
        return [spec.path for spec in specs if spec.is_regenerated]

    for folder in ("etc", "run"):
        write(tmp_path / folder / "cdi/nvidia.yaml", yaml.dump(spec_for("550.120")))
    (tmp_path / "var").mkdir()
    (tmp_path / "var/run").symlink_to("/run")
    assert regenerated() == []
    write(tmp_path / "etc/systemd/system/multi-user.target.wants/nvidia-cdi-refresh.service")
    assert regenerated() == ["/var/run/cdi/nvidia.yaml"]
    settings = tmp_path / "etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"
    write(settings, "NVIDIA_CTK_CDI_OUTPUT_FILE_PATH=/etc/cdi/nvidia.yaml\n")
    assert regenerated() == ["/etc/cdi/nvidia.yaml"]


def test_the_toolkit_s_settings_and_docker_s_version(tmp_path):
    install_toolkit(tmp_path)
    write(tmp_path / "usr/bin/dockerd")
    write(tmp_path / "etc/nvidia-container-runtime/config.toml", "disable-require = true\n")
    write(
        tmp_path / "var/lib/dpkg/status",
        "Package: docker.io\nStatus: deinstall ok config-files\nVersion: 20.10.24\n\n"
        "Package: docker-ce\nStatus: install ok installed\nSection: admin\nVersion: 5:28.1.1-1\n",
    )
    runtime = read_container_runtime(str(tmp_path))
    assert (runtime.docker_version, runtime.disables_require) == ("28.1.1", True)
