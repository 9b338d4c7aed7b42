"""CSV that a spreadsheet never evaluates as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from gpufleet_proto.text import printable

# Includes the full-width forms, which Excel in East Asia also accepts.
_FORMULA_START = "[-+=@\uff0d\uff0b\uff1d\uff20]"
# Where the list separator is a semicolon, a cell can also start inside one of ours.
_FORMULA = re.compile(rf'\A(?=[\s\ufeff]*{_FORMULA_START})|(?<=;)(?=[ "]*{_FORMULA_START})')
# As a number, each would lose zeros at one end, or be shown as a power of ten.
_LOSES_DIGITS = re.compile(r"0\d+|\d{12,}|\d+\.\d*0|\d+(\.\d+)?[Ee][-+]?\d+")


def escape_number(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would alter by taking it for a number."""
    return f"'{text}" if _LOSES_DIGITS.fullmatch(text) else text


def escape_formula(text: str) -> str:
    """Escape control characters, and put an apostrophe before whatever could start a formula."""
    return _FORMULA.sub("'", printable(text))


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return RFC 4180 text, with formulas escaped."""
    text = io.StringIO(newline="")
    writer = csv.writer(text)
    writer.writerow(map(escape_formula, headings))
    writer.writerows(map(escape_formula, row) for row in rows)
    return text.getvalue()
