import pytest

from gpufleet_common.decoding import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["café = 1\r\nb = 2\r\n", "", "jax", "€", "\x1b[31m“Zoë”\x1b[0m"])
def test_text_reads_the_same_however_it_was_saved(text, encoding):
    assert decode(text.encode(encoding)) == text.replace("\r", "")
