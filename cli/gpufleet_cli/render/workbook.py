"""A table as an .xlsx workbook. Unlike CSV, it can tell a spreadsheet that a cell is text."""

import io
import re
import zipfile
from collections.abc import Sequence
from xml.sax.saxutils import escape

from gpufleet_proto.text import printable

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_TYPE = "application/vnd.openxmlformats-"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
# The columns that people add up.
_QUANTITIES = re.compile(
    r".*_(mib|count)|environments_.*|mig_instances|remapped_rows|retired_pages"
)
_MAX_WIDTH = 45


def as_workbook(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> bytes:
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_TYPE}package.relationships+xml"/>'
        f"{_content_type('workbook', 'sheet.main')}{_content_type('sheet', 'worksheet')}</Types>",
        "_rels/.rels": _relation("officeDocument", "xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATIONS}"><sheets>'
        '<sheet name="gpufleet" sheetId="1" r:id="rId1"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": _relation("worksheet", "sheet.xml"),
        "xl/sheet.xml": _sheet(headings, rows),
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, xml in parts.items():
            archive.writestr(name, f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}')
    return content.getvalue()


def _content_type(part: str, kind: str) -> str:
    name = f"{_TYPE}officedocument.spreadsheetml.{kind}+xml"
    return f'<Override PartName="/xl/{part}.xml" ContentType="{name}"/>'


def _relation(kind: str, target: str) -> str:
    return (
        f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
        f'<Relationship Id="rId1" Type="{_RELATIONS}/{kind}" Target="{target}"/></Relationships>'
    )


def _sheet(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    table = [headings, *rows]
    widths = (min(max(map(len, column)) + 2, _MAX_WIDTH) for column in zip(*table, strict=True))
    columns = (
        f'<col min="{n}" max="{n}" width="{width}" customWidth="1"/>'
        for n, width in enumerate(widths, 1)
    )
    is_quantity = [bool(_QUANTITIES.fullmatch(heading)) for heading in headings]
    lines = (f"<row>{''.join(map(_cell, row, is_quantity))}</row>" for row in table)
    data = f"<cols>{''.join(columns)}</cols><sheetData>{''.join(lines)}</sheetData>"
    return f"<worksheet {_MAIN}>{data}</worksheet>"


def _cell(text: str, is_quantity: bool) -> str:
    if is_quantity and re.fullmatch("0|[1-9][0-9]{0,10}", text):
        return f"<c><v>{text}</v></c>"
    # XML has no way to write the last two characters of the plane.
    text = escape(re.sub("[\ufffe\uffff]", "", printable(text)))
    return f'<c t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>' if text else "<c/>"
