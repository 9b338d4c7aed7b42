import json
import subprocess
import sys

import yaml

from tests.support.grafana import FOLDER, NAMES, committed

PAGE = "https://gpus.lab.example:7441"


def install(grafana, *words):
    command = [sys.executable, "-I", "-S", FOLDER.with_name("install.py"), "--grafana", grafana]
    return subprocess.run([*command, *words], capture_output=True, text=True)


def test_an_update_keeps_the_pages_address_and_the_edited_data_source(tmp_path):
    assert install(tmp_path, "--page", f"{PAGE}/").returncode == 0
    source = tmp_path / "provisioning/datasources/gpufleet.yml"
    source.write_text(edited := source.read_text().replace("127.0.0.1", "prometheus.lab.example"))
    assert "restart grafana-server" in install(tmp_path).stdout
    assert source.read_text() == edited
    provisioned = yaml.safe_load((tmp_path / "provisioning/dashboards/gpufleet.yml").read_text())
    folder = tmp_path / "gpufleet/dashboards"
    assert provisioned["providers"][0]["options"]["path"] == str(folder)
    for name in NAMES:
        board = json.loads((folder / f"{name}.json").read_text())
        assert json.dumps(board) == json.dumps(committed(name)).replace(
            "http://localhost:7441", PAGE
        )
        default = board["templating"]["list"][0]["current"]["value"]
        assert default == yaml.safe_load(edited)["datasources"][0]["uid"]


def test_bad_input_is_refused_with_the_way_out(tmp_path):
    assert "such as https://" in install(tmp_path, "--page", "gpus.lab.example").stderr
    assert "--grafana" in install(tmp_path / "absent").stderr.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []
    install(tmp_path)
    (tmp_path / "gpufleet/dashboards/fleet.json").write_text("{")
    assert "Give it with --page" in install(tmp_path).stderr
    assert install(tmp_path, "--page", PAGE).returncode == 0
