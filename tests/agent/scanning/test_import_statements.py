"""The readers of Python source and of records, on their own."""

import ast
import csv
import io
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet_agent.environments.distributions.numpy_abi import numpy_abi
from gpufleet_agent.environments.distributions.opened_libraries import opened_by
from gpufleet_agent.environments.distributions.records import parse_requirements, parse_row
from gpufleet_agent.environments.distributions.statements import Reach, imports_in
from tests.support.trees import elf

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
CERTAIN, LIKELY, GUARDED = Reach.CERTAIN, Reach.LIKELY, Reach.GUARDED
STATEMENTS = {
    "import a, b.c as d": {"a": CERTAIN, "b.c": CERTAIN},
    "from .e import (\n    x,  # import no\n    y as z,\n)": {".e": CERTAIN},
    "from f \\\n    import x": {"f": CERTAIN},
    '"""\nimport no\n"""': {},
    'x = \'"""\'': {},
    "# '''": {},
    "def f(\n    x,\n) -> None:\n    import no": {},
    "class C:\n    import no": {},
    "try:\n    import g\nexcept ImportError:\n    import no": {"g": GUARDED},
    "try:\n    import h\n\nexcept ImportError as e:\n    raise SystemExit from e": {"h": CERTAIN},
    "try:\n    import i\nexcept OSError:\n    if x:\n        raise": {"i": GUARDED},
    "if typing.TYPE_CHECKING:\n    import no\nelse:\n    import j": {"j": CERTAIN},
    "if USE_ROCM:\n    import no\nelse:\n    import k": {"k": LIKELY},
    "if torch.cuda.is_available():\n    import l": {"l": LIKELY},
    "if not has_it():\n    pass\nelse:\n    import no": {},
    "with suppress(ImportError):\n    import m": {"m": GUARDED},
    "with warnings.catch_warnings():\n    import n": {"n": CERTAIN},
    "if __name__ == '__main__':\n    import no": {},
}


@seeded
@given(st.lists(st.sampled_from(list(STATEMENTS)), unique=True), st.sampled_from(["\n", "\r\n"]))
def test_statements_mean_the_same_in_any_order(statements, newline):
    found = imports_in("\n".join(statements).replace("\n", newline))
    expected = {name: how for text in statements for name, how in STATEMENTS[text].items()}
    assert {one.module: one.reach for one in found} == expected


def test_it_agrees_with_ast_on_the_standard_library():
    for path in sorted(Path(sysconfig.get_path("stdlib"), "asyncio").glob("*.py")):
        source, expected = path.read_text(), []
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import):
                expected += [(alias.name, ()) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = tuple(alias.name for alias in node.names if alias.name != "*")
                expected.append(("." * node.level + (node.module or ""), names))
        assert [one[:2] for one in imports_in(source) if one.reach == CERTAIN] == expected


BINARIES = {name: f"{name}.so" for name in ("_C", "_ops_cuda", "_ops_cpu", "liba", "libb")}
OPENED = {
    "tf.load_op_library(path_of('ops/_C.so'))": {"_C.so": CERTAIN},
    "if HAS_EXT:\n    _load_lib('liba')": {"liba.so": CERTAIN},
    "try:\n    p = find('_C')\n    torch.ops.load_library(p)\nexcept OSError:\n    pass": {
        "_C.so": GUARDED
    },
    "def go():\n    return ctypes.CDLL('liba.so')\nLIB = go()": {"liba.so": CERTAIN},
    "def go():\n    return ctypes.CDLL('liba.so')": {},
    "for n in ['_ops']:\n    s = find(f'{n}_cuda') or find(f'{n}_cpu')\n    load_library(s)": {
        "_ops_cuda.so": CERTAIN
    },
    "if new:\n    CDLL('liba.so')\nelse:\n    CDLL('libb.so')": {},
    "if os.getenv('X'):\n    CDLL('liba.so')": {},
    "LAZY = LazyLibrary('liba.so')": {},
    "print 'liba'; CDLL(x)": {},
}


@pytest.mark.parametrize("source", OPENED)
def test_libraries_that_are_opened_by_name(source):
    assert opened_by(source, BINARIES) == OPENED[source]


def test_a_loader_with_no_name_in_sight_may_open_the_only_library():
    assert opened_by("CDLL(find())", {"liba": "liba.so"}) == {"liba.so": GUARDED}
    assert opened_by("CDLL(find())", BINARIES) == {}


@seeded
@given(st.lists(st.sampled_from([*STATEMENTS, *OPENED]) | st.text("\"'\\\n (#\0:", max_size=5)))
def test_no_text_makes_a_reader_fail(pieces):
    text = "".join(pieces)
    assert all(one.module for one in imports_in(text))
    assert set(opened_by(text, BINARIES)) <= set(BINARIES.values())
    assert all(one.name for one in parse_requirements(f"\nRequires-Dist: {text}"))


@pytest.mark.parametrize(
    "filler", ["\n", '"', "'''x", "(", "\\", " ", "\ntry:", "\nfrom a import ("]
)
def test_a_long_run_of_one_thing_is_read_to_its_end(filler):
    assert imports_in(f"import a\n{filler * 50_000}\nimport b\n")[0].module == "a"


@seeded
@given(st.text('ab/,". é', min_size=1), st.none() | st.integers(0, 1 << 40))
def test_a_record_is_read_as_csv_wrote_it(path, size):
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow([path, "sha256=x", size])
    assert parse_row(row.getvalue()) == (path, size)


@seeded
@given(st.lists(st.tuples(st.integers(-2000, 100), st.integers(0, 255)), max_size=8))
def test_a_damaged_module_gives_an_answer_or_an_os_error(changes):
    content = bytearray(elf("m.so", code='const char m[] = "module compiled against ABI version";'))
    for place, byte in changes:
        content[place] = byte
    try:
        assert numpy_abi(io.BytesIO(content)) in ((1, None), None)
    except OSError:
        assert changes
