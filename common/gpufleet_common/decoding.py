"""Turns the bytes of a file into text, however it was saved."""

from charset_normalizer import from_bytes

# In order of preference: the library's own ranking misreads short files. Any bytes are Latin-1.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "latin_1"]


def encoding_of(content: bytes) -> str:
    # Colour codes and progress bars look like noise, so no amount of that rules an encoding out.
    matches = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def decode(content: bytes) -> str:
    """Return the text of a file, with plain line ends and no byte order mark."""
    text = content.decode(encoding_of(content)).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")
