"""The catalogue's data files, each loaded on first use."""

import json
from functools import cache
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_DATA = Path(__file__).parents[1] / "data"


@cache
def json_file(name: str) -> Any:
    return json.loads((_DATA / name).read_text("utf-8"))


def json_lines(name: str, containing: str) -> list[Row]:
    """Parse only the lines that contain a string, which keeps `check` quick to start."""
    return [json.loads(line) for line in _lines(name) if containing in line]


@cache
def _lines(name: str) -> list[str]:
    return (_DATA / name).read_text("utf-8").splitlines()


def verified(row: Row) -> bool:
    """Return False for a recalled or inferred row, which must never justify `broken`."""
    return bool(row.get("verified", True))
