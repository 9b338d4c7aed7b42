import gzip
import io
import json
import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet._internal.inputs.log_files import read_log
from gpufleet_compat.explanation import explain
from gpufleet_proto.errors import InputError

LOG = "C:\\Users\\Zoë\\模型> python run.py\r\nImportError: Could not find 'cudart64_90.dll'.\r\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "gbk"]
quick = settings(derandomize=True, database=None, deadline=None)


class ShortReads(io.BytesIO):
    """A stream that, like a pipe, returns less than is asked for."""

    def __init__(self, content: bytes, max_bytes: int) -> None:
        super().__init__(content)
        self.max_bytes = max_bytes

    def read(self, size=-1):
        return super().read(min(size, self.max_bytes))


def text_of(content: bytes) -> str:
    return "".join(read_log(io.BytesIO(content), "run.log"))


def fixes(texts) -> list[str]:
    return [finding.fix for finding in explain(texts)]


@quick
@given(st.sampled_from(ENCODINGS), st.integers(1, 50))
def test_encodings_and_short_reads_change_nothing(encoding, max_bytes):
    stream = ShortReads(LOG.encode(encoding, "replace"), max_bytes)
    assert fixes(read_log(stream, "run.log")) == fixes([LOG]) != []


def test_a_character_across_two_blocks_is_kept():
    text = "x" + "é" * 200_000
    assert text_of(text.encode()) == text


def test_utf16_appended_to_plain_text():
    assert fixes([text_of(b"started\r\n" * 99 + LOG.encode("utf-16-le"))]) == fixes([LOG])


def test_reading_is_lazy():
    stream = io.BytesIO(b"step\n" * 1_000_000)
    next(read_log(stream, "run.log"))
    assert stream.tell() < 1_000_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        ("".encode("utf-16"), "is empty"),
        (gzip.compress(LOG.encode()), "is compressed"),
        (b"\x7fELF" + b"libcudart" * 9, "is not text"),
        (bytes(999), "is not text"),
        (random.Random(0).randbytes(4096), "is not text"),
    ],
    ids=["empty", "blank", "mark alone", "gzip", "ELF", "zeros", "noise"],
)
def test_empty_compressed_and_binary_files_are_refused(content, message):
    with pytest.raises(InputError, match=rf"run\.log {message}"):
        text_of(content)


def notebook() -> bytes:
    outputs = [
        {"output_type": "stream", "text": ["first\n", "second"]},
        {"output_type": "display_data", "data": {"image/png": "AAAA"}},
        {"output_type": "error", "traceback": ["\x1b[31mRuntimeError\x1b[0m: CUDA out of memory"]},
    ]
    cells = [{"source": ["# Illegal instruction (core dumped)"], "outputs": outputs}]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1).encode()


def test_a_notebook_gives_its_outputs_and_not_its_source():
    text = text_of(notebook())
    assert text.startswith("first\nsecond\n")
    assert [finding.cause for finding in explain([text])] == ["not-stack"]


def test_a_notebook_that_is_cut_short_is_still_read():
    assert "\x1b[0m: CUDA out of memory" in text_of(notebook()[:-20])


@quick
@given(st.sampled_from([b"", b'{"cells": ', b"\xff\xfe"]), st.binary())
def test_arbitrary_bytes_are_read_or_refused(start, rest):
    with suppress(InputError):
        explain(read_log(io.BytesIO(start + rest), "run.log"))
