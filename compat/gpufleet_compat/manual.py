"""The manual's pages: docs/ of the repository, which the wheel carries too."""

import re
from pathlib import Path

_PACKAGE = Path(__file__).parent
_IN_WHEEL = _PACKAGE / "docs"
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parents[1] / "docs"


def pages() -> dict[str, Path]:
    """Return each page's file, by its name without the suffix."""
    return {file.stem: file for file in sorted(FOLDER.glob("*.md"))}


def causes() -> dict[str, str]:
    """Return the text of each cause's section of causes.md."""
    _, *parts = re.split(r"^## (.+)\n", (FOLDER / "causes.md").read_text("utf-8"), flags=re.M)
    return {name: text.strip() for name, text in zip(parts[::2], parts[1::2], strict=True)}
