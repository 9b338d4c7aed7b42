"""Rebuilds the catalogue of drivers' security fixes and ends of life.

python -m tools.driver_support [--bulletins URL|ZIP|FOLDER] [--lifecycle URL|FILE]
"""

import io
import json
import re
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from http.client import HTTPException
from pathlib import Path
from typing import Any

import click
import yaml

from gpufleet_compat.catalogue.data_files import Row
from gpufleet_compat.model.versions import release_tuple

CATALOGUE = Path(__file__).parents[1] / "compat/gpufleet_compat/data/driver-support.json"
BULLETINS = "https://github.com/NVIDIA/product-security/archive/refs/heads/main.zip"
LIFECYCLE = (
    "https://raw.githubusercontent.com/endoflife-date/endoflife.date"
    "/master/products/nvidia-driver.md"
)
SOURCES = [
    "Security fixes: NVIDIA's bulletins, https://github.com/NVIDIA/product-security",
    "Releases and ends of life: the endoflife.date contributors (MIT), "
    "https://endoflife.date/nvidia",
]
MAX_BYTES = 200 << 20

_CSAF_FILE = re.compile(r"(?:^|/)[0-9]{4}/([0-9]+)/\1\.json$")
# "Linux(R580)" or "Windows 10 and 11(R470)". vGPU and cloud gaming have branches of their own.
_BRANCH = re.compile(r"(linux|windows)[^(]*\(r([0-9]{3})\)", re.IGNORECASE)
_VERSION = re.compile(r"(?<![0-9.])[0-9]{3}(?:\.[0-9]+){1,2}")
# Windows' numbers run on past their branch's: 475.14 is of R470.
_MAJORS_IN_A_BRANCH = 10

_Branch = tuple[str, int]


@click.command()
@click.option("--bulletins", default=BULLETINS, help="NVIDIA/product-security: URL, zip or folder.")
@click.option("--lifecycle", default=LIFECYCLE, help="endoflife.date's nvidia-driver.md.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default=CATALOGUE)
def main(bulletins: str, lifecycle: str, output: Path) -> None:
    """Read both sources, and write the catalogue. If either cannot be read, nothing is written."""
    with _reading(lifecycle):
        rows = _lifecycles(_read(lifecycle).decode("utf-8-sig"))
    with _reading(bulletins):
        documents = sorted(_documents(bulletins), key=lambda d: _day(d, "initial"))
        _add_fixes(rows, documents)
        # Not today: a local copy may be old. NVIDIA publishes a bulletin on something most weeks.
        as_of = max(_day(document, "current") for document in documents)
    lines = [
        json.dumps({"os": os, "branch": branch, **rows[os, branch]}) for os, branch in sorted(rows)
    ]
    head = json.dumps({"date": as_of, "sources": SOURCES}, indent=1).removesuffix("\n}")
    output.write_text(head + ',\n "rows": [\n  ' + ",\n  ".join(lines) + "\n ]\n}\n", "utf-8")
    click.echo(f"Wrote {len(rows)} branches, as of {as_of}, to {output}.")


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, ValueError, zipfile.BadZipFile, yaml.YAMLError) as error:
        raise click.ClickException(f"Cannot read {source}: {error}. Nothing was written.") from None
    except (LookupError, TypeError, AttributeError) as error:
        problem = f"{source} is not laid out as expected ({error!r}). Nothing was written."
        raise click.ClickException(problem) from None


def _read(source: str) -> bytes:
    is_url = source.startswith(("http://", "https://"))
    with urllib.request.urlopen(source, timeout=60) if is_url else Path(source).open("rb") as file:
        content: bytes = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
    return content


def _lifecycles(page: str) -> dict[_Branch, Row]:
    front_matter = re.search(r"^---\s*$(.*?)^---\s*$", page, re.MULTILINE | re.DOTALL)
    if not front_matter:
        raise ValueError("it has no YAML front matter, as products/nvidia-driver.md has")
    rows = {}
    for release in yaml.safe_load(front_matter[1])["releases"]:
        branch, os = release["releaseCycle"].lower().removeprefix("r").split("-")
        end = release["eol"]
        rows[os, int(branch)] = {
            "released": _date(release["releaseDate"]),
            # True has ended on an unknown day, and false has no end yet.
            "end_of_life": end if isinstance(end, bool) else _date(end),
            "latest": str(release["latest"]),
        }
    return rows


def _documents(source: str) -> Iterator[Row]:
    if Path(source).is_dir():
        for path in sorted(Path(source).rglob("*.json")):
            if _CSAF_FILE.search(path.as_posix()):
                yield json.loads(path.read_bytes())
        return
    with zipfile.ZipFile(io.BytesIO(_read(source))) as archive:
        for name in sorted(filter(_CSAF_FILE.search, archive.namelist())):
            yield json.loads(archive.read(name))


def _add_fixes(rows: dict[_Branch, Row], oldest_first: list[Row]) -> None:
    on_drivers = [d for d in oldest_first if "display driver" in d["document"]["title"].lower()]
    if not on_drivers:
        raise ValueError("it has no bulletin on the display driver, as YEAR/ID/ID.json")
    for document in on_drivers:
        title, day = document["document"]["title"], _day(document, "initial")
        # Passing over it would call the drivers that it fixes safe.
        if not (fixes := _fixes(document)):
            raise ValueError(f"no fixed version was recognised in '{title}'")
        for key, version in fixes.items():
            row = rows.setdefault(key, {})
            if release_tuple(version) >= release_tuple(row.get("fixed_in", "")):
                row |= {"fixed_in": version, "bulletin": day}
            row.pop("unlisted_since", None)
        systems = {os for os, _ in fixes}
        for key, row in rows.items():
            if key[0] in systems and key not in fixes and row.get("released", "") < day:
                row.setdefault("unlisted_since", day)


def _fixes(document: Row) -> dict[_Branch, str]:
    """Return each branch's first fixed version. Product lines get it under nearby numbers."""
    statuses = (flaw.get("product_status", {}) for flaw in document["vulnerabilities"])
    fixed = {product for status in statuses for product in status.get("fixed", ())}
    versions: dict[_Branch, list[str]] = {}
    for parent, leaf in _products(document["product_tree"]):
        if (named := _BRANCH.fullmatch(parent)) and leaf["product"]["product_id"] in fixed:
            branch = int(named[2])
            for version in _VERSION.findall(leaf["product"]["name"]):
                if 0 <= release_tuple(version)[0] - branch < _MAJORS_IN_A_BRANCH:
                    versions.setdefault((named[1].lower(), branch), []).append(version)
    return {key: min(listed, key=release_tuple) for key, listed in versions.items()}


def _products(node: Row) -> Iterator[tuple[str, Row]]:
    for child in node.get("branches", ()):
        if "product" in child:
            yield node.get("name", ""), child
        yield from _products(child)


def _day(document: Row, which: str) -> str:
    return _date(document["document"]["tracking"][f"{which}_release_date"])


def _date(value: Any) -> str:
    return date.fromisoformat(str(value)[:10]).isoformat()


if __name__ == "__main__":
    main()
