"""A finding's "More" opens, in a terminal and on the page."""

import re
from typing import get_args
from urllib.parse import urljoin

from gpufleet_compat import manual
from gpufleet_compat.model.status import Cause
from tests.server.web.visiting import ask


def test_the_command_that_a_finding_names_prints_its_cause(bare_station):
    stack = ("check", "--gpu", "RTX 5090", "-p", "torch==2.5.1")
    words = re.search(r"More: gpufleet (.+)", bare_station.run(*stack).stdout)[1].split()
    printed = bare_station.run(*words).stdout
    assert printed == f"## gpu-too-new\n\n{manual.causes()['gpu-too-new']}\n"
    assert bare_station.run("docs", "docs/causes.md#gpu-too-new").stdout == printed
    refused = bare_station.run("docs", "../README")
    assert (refused.returncode, "gpu-too-new" in refused.stderr) == (2, True)


def test_the_server_shows_every_cause_and_the_pages_that_it_links_to(new_lab):
    lab = new_lab()
    causes = ask(lab, "/docs/causes.md").body
    assert set(re.findall(r'<h2 id="(.+?)"', causes)) >= set(get_args(Cause)) > set()
    for link in re.findall(r'href="([\w-]+\.md#.+?)"', causes):
        path, _, anchor = urljoin("/docs/causes.md", link).partition("#")
        assert f'id="{anchor}"' in ask(lab, path).body
    assert {ask(lab, f"/docs/{page}.md").status for page in manual.pages()} == {200}
    for path in ("/docs/none.md", "/docs/..", "/docs/..%2FREADME.md", "/docs/%00"):
        assert ask(lab, path).status == 404
