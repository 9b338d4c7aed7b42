"""Streams a log file as text, whatever its encoding."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from gpufleet_common.decoding import encoding_of
from gpufleet_proto.errors import InputError

_BLOCK = 1 << 18
# JSON is parsed whole, so this bounds the memory that a notebook takes.
_MAX_NOTEBOOK_SIZE = 32 << 20
_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY", b"7z\xbc\xaf")
_NOT_TEXT = (b"\x7fELF", b"\x89PNG", b"\xff\xd8\xff", b"%PDF-", b"\x89HDF", b"\x93NUMPY")
# Bell, backspace, tab, line ends and escape all occur in what a terminal was sent.
_CONTROL = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_NOTEBOOK = re.compile(r'\s*\{\s*"(?:cells|nbformat|nbformat_minor|metadata)"\s*:')
_JSON_ESCAPE = re.compile(r'\\(?:u001b|[nrt"\\])')


def read_log(stream: BinaryIO, name: str) -> Iterator[str]:
    """Yield a log's text, or a notebook's outputs. `name` is used in error messages."""
    texts = _decoded(stream, name)
    first = next((text for text in texts if text.strip()), None)
    if first is None:
        raise InputError(f"{name} is empty. Save the program's output, with its errors (2>&1).")
    rest = chain([first], texts)
    yield from _read_notebook(rest) if _NOTEBOOK.match(first) else rest


def _decoded(stream: BinaryIO, name: str) -> Iterator[str]:
    blocks = iter(partial(stream.read, _BLOCK), b"")
    start = b""
    for block in blocks:
        start += block
        if len(start) >= _BLOCK:
            break
    if start.startswith(_PACKED):
        raise InputError(f"{name} is compressed. Unpack it, and give the log inside.")
    # A full block may end inside a character.
    encoding = encoding_of(start if len(start) < _BLOCK else start.rpartition(b"\n")[0])
    if start.startswith(_NOT_TEXT) or _looks_binary(start.decode(encoding, "replace")):
        raise InputError(f"{name} is not text. Give the program's output as a text file.")
    # Every message is ASCII, so bytes in another encoding lose nothing that matters.
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    for block in chain([start], blocks):
        # A crash leaves runs of zeros in a log, and PowerShell's >> appends UTF-16 to any file.
        yield decoder.decode(block).replace("\0", "").removeprefix("\ufeff")
    yield decoder.decode(b"", final=True)


def _looks_binary(text: str) -> bool:
    visible = text.replace("\0", "")
    return len(_CONTROL.findall(visible)) > len(visible) / 25 or (bool(text) and not visible)


def _read_notebook(texts: Iterator[str]) -> Iterator[str]:
    buffered: list[str] = []
    size = 0
    for text in texts:
        buffered.append(text)
        size += len(text)
        if size > _MAX_NOTEBOOK_SIZE:
            break
    else:
        if (outputs := _outputs("".join(buffered))) is not None:
            yield from outputs
            return
    # A notebook that is huge or truncated is read as a log, with JSON's escapes undone.
    for text in chain(buffered, texts):
        yield _JSON_ESCAPE.sub(lambda match: str(json.loads(f'"{match[0]}"')), text)


def _outputs(document: str) -> list[str] | None:
    """Return what the cells printed, without their source, or None if the notebook is invalid."""
    try:
        cells = json.loads(document)["cells"]
        return [_output_text(output) for cell in cells for output in cell.get("outputs", [])]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _output_text(output: dict[str, Any]) -> str:
    if output.get("output_type") == "error":
        lines = output.get("traceback") or [f"{output['ename']}: {output['evalue']}"]
        return "\n".join(lines) + "\n"
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", "")) + "\n"
