"""Reads the CSV that a spreadsheet saves: any usual separator, with titles and blank rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gpufleet_proto.errors import InputError

MAX_ROWS = 50_000
MAX_COLUMNS = 100
_SEPARATORS = ",;\t|"
# How far down the headings are looked for.
_TITLE_ROWS = 30
# The two ways of keeping a cell as text: ="007" and '007.
_AS_TEXT = re.compile(r"""="(.*)"|'([-+=@\d].*)""")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    headings: list[str]
    # Those below the headings that are not blank.
    rows: list[Row]


def read_sheet(text: str, is_key: Callable[[str], bool]) -> Sheet | None:
    """Return the table under the fullest row that has a key's heading, or None if no row has."""
    candidates = []
    for separator in _SEPARATORS:
        with suppress(InputError):
            for row in islice(_rows(text, separator, strict=False), _TITLE_ROWS):
                if any(map(is_key, row.cells)):
                    filled = sum(map(bool, row.cells))
                    candidates.append((filled, -row.line, separator, row.cells))
    if not candidates:
        return None
    # A cell may hold a heading's word too, as "Workstation" is a kind of asset, so height counts.
    most = max(filled for filled, *_ in candidates)
    wide = [candidate for candidate in candidates if 2 * candidate[0] > most]
    _, line, separator, headings = max(wide, key=lambda candidate: candidate[1::-1])
    below = (row for row in _rows(text, separator) if row.line > -line and row.cells != headings)
    rows = list(islice(below, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS or sum(map(bool, headings)) > MAX_COLUMNS:
        raise InputError(f"A file may have {MAX_ROWS:,} rows and {MAX_COLUMNS} columns. Split it.")
    for heading, count in Counter(heading.casefold() for heading in headings).items():
        if heading and count > 1:
            raise InputError(f"Line {-line} has the heading '{heading}' twice. Rename one.")
    return Sheet(headings, rows)


def _rows(text: str, separator: str, *, strict: bool = True) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(tidied := list(map(_tidied, cells))):
                yield Row(line, tidied)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} is not CSV ({error}). Check its quotes, or save the file again."
        ) from None


def _tidied(cell: str) -> str:
    cell = " ".join(re.sub("[\0\u200b\ufeff]", "", cell).split())
    wrapped = _AS_TEXT.fullmatch(cell)
    return (wrapped[1] or wrapped[2] or "") if wrapped else cell
