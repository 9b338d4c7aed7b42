"""The parts of the Windows side that need no Windows: hives, links and batch files."""

import errno
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_agent.system.paths import links
from gpufleet_agent.system.windows.hive import Expandable, Key, read_key
from gpufleet_agent.variables.batch import MAX_VALUE_LENGTH, Batch
from gpufleet_proto.variables import UNKNOWABLE
from tests.support.hives import hive
from tests.support.trees import write

VALUES = {"Path": r"%USERPROFILE%\bin", "One": "1", "Größe": "深度", "Long": "x;" * 12_000}
TREE = {"Console": {}, "Environment": VALUES, "Software": {"Pythön": {"3.11": {"": "default"}}}}


@pytest.mark.parametrize("listing", ["lf", "lh", "li", "ri"])
def test_a_hives_keys_and_values_are_read_in_any_letter_case(listing):
    file = io.BytesIO(hive(TREE, listing))
    values = read_key(file, "ENVIRONMENT").values
    assert values == {name.upper(): text for name, text in VALUES.items()}
    assert [name for name, text in values.items() if isinstance(text, Expandable)] == ["PATH"]
    assert read_key(file, r"software\pythön").subkeys == ["3.11"]
    assert read_key(file, r"Software\Pythön\3.11").values == {"": "default"}
    assert read_key(file, r"Software\Other\3.11") == Key()


@pytest.mark.parametrize(
    "content", [b"", b"text" * 2000, hive(TREE)[:-20], hive({}, finished=False)]
)
def test_a_hive_that_is_cut_short_or_half_written_is_unreadable(content):
    with pytest.raises(OSError, match=r"sound|not finished"):
        read_key(io.BytesIO(content), "Environment")


@given(st.dictionaries(st.integers(4096, 4700), st.integers(0, 255), max_size=12))
def test_a_damaged_hive_gives_text_or_an_os_error(damage):
    content = bytearray(hive({"A": {}, "Environment": {"Path": "%A%;b", "B": "c"}}, "ri"))
    for place, byte in damage.items():
        content[min(place, len(content) - 1)] = byte
    with suppress(OSError):
        values = read_key(io.BytesIO(content), "Environment").values
        assert sum(map(len, values.values())) < len(content)


LINKS = {
    r"C:\Users\a\data": r"\\?\D:\data",
    r"D:\data\up": r"..\other",
    r"C:\Users\a\disk": "\\\\?\\Volume{01234567-89ab-cdef-0123-456789abcdef}\\",
    r"C:\Users\a\loop": r"C:\Users\a\loop\again",
    r"C:\Users\a\share": r"\\?\UNC\server.invalid\share",
    r"C:\Users\a\mapped": r"H:\work",
    r"C:\Users\a\device": r"\\?\GLOBALROOT\Device\Mup\server.invalid\share",
    r"C:\Users\a\twice": "share",
}


def resolved(path):
    def target_of(part):
        assert part[:3] in ("C:\\", "D:\\")
        return LINKS.get(part)

    return links.resolved(path, target_of, lambda drive: drive == "H:")


@pytest.mark.parametrize(
    ("path", "real"),
    [
        ("c:/", "C:\\"),
        (r"C:\Users\a\data\env", r"D:\data\env"),
        (r"C:\Users\a\data\up\env", r"D:\other\env"),
        (r"C:\Users\a\disk\env", r"C:\Users\a\disk\env"),
    ],
)
def test_junctions_and_links_on_local_drives_are_followed(path, real):
    assert resolved(path) == real


@pytest.mark.parametrize(
    "path",
    [
        *(rf"C:\Users\a\{name}\bin" for name in ("share", "mapped", "device", "twice")),
        *(r"\\server.invalid\share\bin", "//server.invalid/share", r"h:\bin", r"\\.\pipe\name"),
    ],
)
def test_nothing_off_the_local_drives_is_even_looked_at(path):
    with pytest.raises(OSError, match="not on this machine's own drives"):
        resolved(path)


def test_a_loop_of_links_ends():
    with pytest.raises(OSError, match="too many links") as raised:
        resolved(r"C:\Users\a\loop")
    assert raised.value.errno == errno.ELOOP


def followed(folder, script):
    batch = Batch({"PATH": "old", "CONDA_PREFIX": r"C:\env"})
    batch.follow(str(write(folder / "script.bat", script.replace("\n", "\r\n"))))
    return batch.values["PATH"]


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ('@set "Path=%conda_prefix%\\cuda;%PATH%"', r"C:\env\cuda;old"),
        (
            "SET PATH=C:\\Program Files (x86)\\cuda;%PATH%%NOT_SET%",
            r"C:\Program Files (x86)\cuda;old",
        ),
        ("rem set PATH=cuda\n:: set PATH=cuda\necho set PATH=cuda", "old"),
        ("if defined NOT_SET set PATH=cuda", "old"),
        ('if not "%CONDA_PREFIX%"=="" (set "PATH=cuda")', "cuda"),
        ("if defined NOT_SET (\n set PATH=a\n) else (\n set PATH=b\n)\nset PATH=%PATH%c", "bc"),
        ("if not defined NOT_SET goto :eof\nset PATH=cuda", "old"),
        ("for %%d in (a b) do set PATH=cuda\\%%d", f"{UNKNOWABLE};old"),
        ("if errorlevel 1 (\n set PATH=cuda\n)", f"{UNKNOWABLE};old"),
        ('call "vcvars64.bat" amd64', "old"),
    ],
)
def test_batch_files_are_followed_or_leave_the_path_unknowable(tmp_path, script, path):
    assert followed(tmp_path, script) == path


def test_a_value_that_doubles_on_every_line_stays_bounded(tmp_path):
    assert len(followed(tmp_path, "set PATH=%PATH%%PATH%\n" * 100)) <= MAX_VALUE_LENGTH
