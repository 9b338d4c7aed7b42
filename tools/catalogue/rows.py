"""The file that holds the catalogue's rows."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from packaging.version import Version

from gpufleet_compat.catalogue.published_addons import PublishedAddon, addon_from
from gpufleet_compat.catalogue.published_builds import PublishedBuild

Row = PublishedBuild | PublishedAddon


def load(path: Path) -> list[PublishedBuild]:
    return [PublishedBuild(**json.loads(line)) for line in _lines(path)]


def load_addons(path: Path) -> list[PublishedAddon]:
    return [addon_from(json.loads(line)) for line in _lines(path)]


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def save(path: Path, rows: Iterable[Row]) -> None:
    ordered = sorted(
        rows, key=lambda r: (r.distribution, Version(r.version), r.variant, r.platform)
    )
    # Replaced whole, so that an interrupted run leaves a file the next one can continue.
    draft = path.with_suffix(".draft")
    draft.write_text("".join(map(_line, ordered)), encoding="utf-8", newline="\n")
    draft.replace(path)


def _line(row: Row) -> str:
    return json.dumps(asdict(row, dict_factory=_stated), separators=(",", ":")) + "\n"


def _stated(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {key: value for key, value in fields if value and key != "was_read"}
