"""The file that holds the catalogue's rows."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from packaging.version import Version

from gpufleet_compat.catalogue.published_builds import PublishedBuild


def load(path: Path) -> list[PublishedBuild]:
    if not path.exists():
        return []
    return [
        PublishedBuild(**json.loads(line)) for line in path.read_text(encoding="utf-8").splitlines()
    ]


def save(path: Path, rows: Iterable[PublishedBuild]) -> None:
    ordered = sorted(
        rows, key=lambda r: (r.distribution, Version(r.version), r.variant, r.platform)
    )
    # Replaced whole, so that an interrupted run leaves a file the next one can continue.
    draft = path.with_suffix(".draft")
    draft.write_text("".join(map(_line, ordered)), encoding="utf-8", newline="\n")
    draft.replace(path)


def _line(row: PublishedBuild) -> str:
    stated = {key: value for key, value in asdict(row).items() if value and key != "was_read"}
    return json.dumps(stated, separators=(",", ":")) + "\n"
