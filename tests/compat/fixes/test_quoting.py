"""Whatever a workstation calls its files, a suggested command passes it on as one word."""

import re
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet_compat.fixes import quoting

SPECIAL = " \"'`$%!^&|<>();,@#~*?[]{}=+-\\/:\n\r\t\u2018\u2019\u201c\u201d\u201e\u2013\u202e\xa0é"
names = st.text(st.sampled_from([*SPECIAL, *"ab1"]), max_size=8)


@settings(max_examples=25)
@given(st.lists(names, min_size=1, max_size=12))
def test_sh_gets_each_word_as_it_is(words):
    lines = {word: quoting.line("linux", ["printf", "%s/", word]) for word in words}
    safe = {word: line for word, line in lines.items() if quoting.is_safe(line)}
    done = subprocess.run(["sh", "-c", "\n".join(safe.values())], capture_output=True, text=True)
    assert done.stdout == "".join(f"{word}/" for word in safe)


@settings(max_examples=1000)
@given(names)
def test_on_windows_a_path_is_inert_in_both_shells_or_gets_no_command(name):
    path = rf"C:\users\{name}\python.exe"
    for line in filter(quoting.is_safe, [quoting.line("windows", [path, "-m", path])]):
        assert line.replace('"', "") == f"{path} -m {path}"
        assert not re.search("[%!$`^&|<>\n\r\u201c\u201d\u201e]", line)
        assert re.fullmatch(r"[\w\\:./=+ -]*", re.sub('"[^"]*"', "", line), re.ASCII)


def test_ordinary_windows_names_do_get_a_command():
    words = [r"C:\Program Files (x86)\Zoë O'Neil\python.exe", "-m", "pip", "install", "numpy<2"]
    assert quoting.line("windows", words) == (
        r'''C:\"Program Files (x86)\Zoë O'Neil\python.exe" -m pip install "numpy<2"'''
    )
