"""The box for a log or a stack."""

import logging

import pytest

from gpufleet_server.web.http_server import MAX_PASTE_BYTES
from gpufleet_server.web.pages import explain
from tests.server.web.visiting import ask

LOG = "RuntimeError: Failed to find C compiler."
STACK = "gpu: RTX 5090\npackages: [torch==2.6.0]"


def paste(lab, text, **headers):
    return ask(lab, "/explain", form={"text": text}, **headers)


def submit(page, text):
    page.get_by_label("A log or a stack").fill(text)
    with page.expect_navigation() as arrival:
        page.get_by_role("button", name="Explain").click()
    return arrival.value.status


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LOG, ["What ended the program", "build-tools"]),
        (STACK, ["gpu-too-new", "torch==2.7.0+cu128", "suitable: os, driver"]),
        ("numpy==2.1.0\ntensorflow==2.15.0", ["package-conflict", "assumed to suit"]),
        (f"PyTorch version: 2.6.0+cu124\n{LOG}", ["build-tools", "PyTorch 2.6.0"]),
        ("hello", ["no known error"]),
        ("gpu: RTX 3060\ndrivr: 535", ["Did you mean"]),
        ("".join(f"p{n}==1\n" for n in range(2001)), ["up to 4 GPU models and 2,000 packages"]),
    ],
    ids=["log", "stack", "requirements", "both", "neither", "typo", "too many"],
)
def test_what_is_pasted_is_told_apart(demo, text, expected):
    answer = paste(demo, text).text
    assert [words for words in expected if words not in answer] == []


def test_it_needs_a_sign_in_and_its_own_form(demo):
    assert ask(demo, "/explain", Authorization=None).status == 401
    assert paste(demo, LOG, Authorization=None).status == 401
    assert paste(demo, LOG, Sec_Fetch_Site="cross-site").status == 403
    assert paste(demo, LOG, Origin="http://other.example").status == 403
    assert paste(demo, " ").status == 400


def test_a_file_that_the_text_names_is_not_read(demo, tmp_path):
    (tmp_path / "more.txt").write_text("tensorflow==2.15.0\n")
    assert "2.15.0" not in paste(demo, f"torch==2.6.0\n-r {tmp_path}/more.txt").text


def test_a_busy_server_says_so_and_keeps_the_text(demo, monkeypatch):
    monkeypatch.setattr(explain, "_WAIT_SECONDS", 0)
    with explain._AT_ONCE:
        reply = paste(demo, LOG)
    assert reply.status == 429
    assert LOG in reply.body


def test_the_text_is_not_logged_even_by_a_failure(demo, monkeypatch, caplog):
    def fail(parts):
        raise ValueError(parts)

    caplog.set_level(logging.DEBUG)
    assert paste(demo, f"{LOG} private-words").status == 200
    monkeypatch.setattr(explain, "explain", fail)
    assert paste(demo, "private-words").status == 500
    assert "ValueError" in caplog.text
    assert "private-words" not in caplog.text


def test_with_no_javascript_up_to_the_limit_and_beyond(demo, browse):
    page = browse(demo, "/explain", java_script_enabled=False)
    line = "x" * 1021 + ".\n"
    assert submit(page, line * (MAX_PASTE_BYTES // 1024 - 1) + LOG) == 200
    assert "no C or C++ compiler" in page.locator("#answer").inner_text()
    assert submit(page, line * (MAX_PASTE_BYTES // 1024 + 2)) == 413
    assert "more than 256 KiB" in page.get_by_role("alert").inner_text()


def test_pasted_text_stays_text(demo, browse):
    page = browse(demo, "/explain")
    text = f"\n\t{LOG} </textarea><img src=x onerror=alert(1)>"
    assert submit(page, text) == 200
    assert page.get_by_label("A log or a stack").input_value() == text
    assert "<img src=x" in page.locator("#answer").inner_text()
    assert page.locator("main img").count() == 0
