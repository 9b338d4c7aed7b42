"""Links in the Markdown files, and references to the manual in the source, lead somewhere."""

import re
import subprocess
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.programs import require

ROOT = Path(__file__).parents[1]
MANUAL = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *MANUAL.glob("*.md")])


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    return {
        re.sub(r"[^\w -]", "", text.content.lower()).replace(" ", "-")
        for token, text in pairwise(parse(page))
        if token.type == "heading_open"
    }


def relative_links(page):
    inline = [child for token in parse(page) for child in token.children or []]
    links = [token.attrGet("href") or token.attrGet("src") for token in inline]
    return [link for link in links if link and not urlsplit(link).scheme]


def exists(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_exist(page):
    assert [link for link in relative_links(page) if not exists(link, page)] == []


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    linked = {ROOT / link for link in relative_links(readme)}
    assert set(PAGES) - linked == {readme}


def test_pages_named_in_the_source_exist():
    if not (ROOT / ".git").exists():
        pytest.skip("not a Git checkout")
    # Not after a slash, where it is part of another project's URL.
    reference = r"(?<!/)docs/[a-z-]+\.md(#[a-z0-9-]+)?"
    grep = [require("git"), "grep", "-IohP", reference, "--", ":!tests"]
    named = subprocess.check_output(grep, cwd=ROOT, text=True).split()
    assert {link for link in named if not exists(link, ROOT / "README.md")} == set()
