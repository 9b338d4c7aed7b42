"""Draws a view of a dashboard, and says what is wrong with it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from playwright.sync_api import Page

from tools.grafana.lab import Lab

DASHBOARDS = Path(__file__).parents[2] / "dashboards/grafana"


@dataclass(frozen=True)
class View:
    name: str
    dashboard: str
    chosen: Mapping[str, str | list[str]] = field(default_factory=dict)
    start: str | None = None
    # Nothing is known of its subject, so no tile or table may say anything.
    blank: bool = False


def draw(page: Page, lab: Lab, view: View, pictures: Path) -> Any:
    """Save the view's picture, and return what page.jsx reads from it."""
    board = json.loads((DASHBOARDS / f"{view.dashboard}.json").read_text())
    chosen = {"page": lab.page, **view.chosen}
    asked = {"prometheus": lab.prometheus, "board": board, "chosen": chosen, "from": view.start}
    # A table draws only the rows that are in the window.
    rows = max(panel["gridPos"]["y"] + panel["gridPos"]["h"] for panel in board["panels"])
    page.set_viewport_size({"width": 1280, "height": 38 * rows + 32})
    shown = page.evaluate("asked => draw(asked)", asked)
    page.screenshot(path=pictures / f"{view.name}.png")
    return shown


def faults(lab: Lab, view: View, shown: Any) -> Iterator[str]:
    yield from shown["errors"]
    for panel in shown["panels"]:
        title = panel["title"]
        if {"NaN", "undefined", "null"} & set(panel["texts"]):
            yield f"{title}: a value is not a number"
        if raw := [name for name in panel.get("headings", ()) if name.islower() or "Value" in name]:
            yield f"{title}: no heading for {', '.join(raw)}"
        if panel["cut"]:
            yield f"{title}: cut off: {', '.join(panel['cut'])}"
        if view.blank and panel["type"] in ("stat", "table") and not panel["empty"]:
            if title != "Servers":
                yield f"{title}: says {panel['texts'][:3]} with nothing to go by"
        for link in sorted(set(panel["links"])):
            if not _leads_somewhere(lab, link):
                yield f"{title}: a bad link, {link}"


def _leads_somewhere(lab: Lab, link: str) -> bool:
    if link.startswith(lab.page):
        return lab.answers(link)
    uid = link.removeprefix("/d/gpufleet-").partition("?")[0]
    return (DASHBOARDS / f"{uid}.json").exists() and "var-group=" in link and "${" not in link
