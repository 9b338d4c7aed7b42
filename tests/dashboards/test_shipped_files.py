import json
import os
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from gpufleet_compat.model.status import WORST_FIRST
from gpufleet_server.notify.alert_kinds import KINDS
from tests.support.grafana import NAMES, committed, panels_of
from tests.support.programs import require

FOLDER = Path(__file__).parents[2] / "dashboards"


def relaxed(schema):
    """Grafana's schemas call "any value" an object, and so would reject correct overrides."""
    if isinstance(schema, list):
        return [relaxed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    is_any_value = schema.get("additionalProperties") == {} and "properties" not in schema
    return (
        {}
        if is_any_value
        else {key.replace("oneOf", "anyOf"): relaxed(value) for key, value in schema.items()}
    )


def errors_against(schema_name, definition, value):
    if not (folder := os.environ.get("GRAFANA_SCHEMAS")):
        pytest.skip("set GRAFANA_SCHEMAS to the jsonschema folder of grafana-foundation-sdk")
    file = Path(folder) / f"{schema_name}.jsonschema.json"
    schema = {
        "$ref": f"#/definitions/{definition}",
        "definitions": relaxed(json.loads(file.read_text())["definitions"]),
    }
    return [error.message for error in jsonschema.Draft7Validator(schema).iter_errors(value)]


def test_the_committed_json_is_what_the_code_generates():
    pytest.importorskip("grafana_foundation_sdk", reason="the SDK needs Python 3.11")
    from dashboards.__main__ import generated

    assert {path: path.read_text() for path in FOLDER.glob("grafana/*.json")} == generated()


@pytest.mark.parametrize("name", NAMES)
def test_a_dashboard_and_each_of_its_parts_fit_grafanas_schemas(name):
    board = committed(name)
    assert errors_against("dashboard", "Dashboard", board) == []
    targets = [one["target"] for one in board["annotations"].get("list", [])]
    for panel in panels_of(board):
        schema = panel["type"].replace("-", "")
        assert errors_against(schema, "Options", panel["options"]) == []
        if custom := panel["fieldConfig"]["defaults"].get("custom"):
            assert errors_against(schema, "FieldConfig", custom) == []
        targets += panel["targets"]
    for target in targets:
        assert errors_against("prometheus", "Dataquery", target) == []
        assert target["datasource"]["uid"] == "${datasource}"


@pytest.mark.parametrize("name", NAMES)
def test_panels_fill_the_grid_without_overlapping(name):
    panels = committed(name)["panels"]
    cells = [
        (place["x"] + across, place["y"] + down)
        for place in (panel["gridPos"] for panel in panels)
        for across in range(place["w"])
        for down in range(place["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
    assert len({panel["id"] for panel in panels}) == len(panels)


def within(value):
    """Every object, at any depth."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from within(inner)


def test_a_status_has_one_colour_everywhere():
    pairs = set()
    for node in within(list(map(committed, NAMES))):
        if node.get("type") == "value":
            pairs |= {(to.get("text", key), to["color"]) for key, to in node["options"].items()}
        elif node.get("matcher", {}).get("options") in WORST_FIRST:
            pairs.add((node["matcher"]["options"], node["properties"][0]["value"]["fixedColor"]))
        elif node.get("type") == "stat":
            alarms = node["fieldConfig"]["defaults"]["thresholds"]["steps"][1:]
            pairs |= {(node["title"].lower(), step["color"]) for step in alarms}
    colours = {colour: status for status, colour in pairs if status in WORST_FIRST}
    assert sorted(colours.values()) == sorted(WORST_FIRST)
    assert all(colours[colour] == meaning for meaning, colour in pairs if colour in colours)


def test_every_table_has_pages_and_filters():
    tables = [
        panel for name in NAMES for panel in committed(name)["panels"] if panel["type"] == "table"
    ]
    assert all(panel["options"]["footer"]["enablePagination"] for panel in tables)
    assert all(panel["fieldConfig"]["defaults"]["custom"]["filterable"] for panel in tables)


@pytest.mark.parametrize(
    "words", [("test", "rules", "rules_test.yml"), ("check", "config", "prometheus.yml")]
)
def test_promtool_accepts_the_shipped_files(words, tmp_path):
    folder = shutil.copytree(FOLDER / "prometheus", tmp_path / "prometheus")
    (folder / "metrics.token").touch()
    done = subprocess.run([require("promtool"), *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_kind_of_alert_has_a_rule_and_every_rule_is_seen_firing():
    groups = yaml.safe_load((FOLDER / "prometheus/rules.yml").read_text())["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    tests = yaml.safe_load((FOLDER / "prometheus/rules_test.yml").read_text())["tests"]
    fired = {
        check["alertname"]
        for test in tests
        for check in test["alert_rule_test"]
        if check.get("exp_alerts")
    }
    assert fired == {rule["alert"] for rule in rules if "alert" in rule}
    assert all(any(f'kind="{kind}"' in rule["expr"] for rule in rules) for kind in KINDS)


def settings_of(panel, name):
    overrides = panel["fieldConfig"]["overrides"]
    chosen = (one["properties"] for one in overrides if one["matcher"]["options"] == name)
    return {setting["id"]: setting["value"] for settings in chosen for setting in settings}


@pytest.mark.parametrize("name", NAMES)
def test_a_table_wraps_long_names_and_shows_no_nan(name):
    for panel in (panel for panel in panels_of(committed(name)) if panel["type"] == "table"):
        assert settings_of(panel, "string")["custom.wrapText"]
        for label, heading in panel["transformations"][-1]["options"]["renameByName"].items():
            if label.startswith("Value"):
                assert settings_of(panel, heading)["mappings"][0]["options"]["match"] == "null+nan"
            elif label == "name":
                assert settings_of(panel, heading).get("custom.width", 330) >= 330


def test_a_silent_hosts_tile_has_a_colour():
    (tile,) = (panel for panel in committed("host")["panels"] if panel["title"] == "Presence")
    assert settings_of(tile, "silent")["color"]["fixedColor"] == "orange"
