import os
from contextlib import closing

import pytest

from gpufleet_cli.demo.lab import simulated_agents
from gpufleet_proto.tokens import decode_token
from gpufleet_server.runtime import addresses
from tests.server.web.visiting import ask
from tests.support.lab import Lab
from tests.support.programs import require
from tests.support.services import wait_until


@pytest.fixture
def new_lab(open_folder, started):
    return lambda **settings: started(Lab(open_folder, **settings))


@pytest.fixture
def off_loopback(monkeypatch):
    """Treat loopback as a network address, since tests open no port to the network."""
    monkeypatch.setattr(addresses, "is_loopback", lambda _host: False)


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    """The demo lab, after its scripted failures."""
    folder = tmp_path_factory.mktemp("demo")
    # Its agents stop reporting, and must not turn silent while the tests run.
    settings = {"tables": {"groups": {"room-101": ["demo-0*"]}}, "silent_after": 3600}
    with (
        closing(Lab(folder, **settings)) as lab,
        simulated_agents(20, decode_token(lab.token("join")), folder / "agents") as agents,
    ):
        for seconds in (40, 160):
            for agent in agents:
                agent.report(seconds)
        wait_until(lambda: "hardware fault" in ask(lab, "/alerts").text)
        wait_until(lambda: "Utilisation" in ask(lab, "/host?name=demo-20").text)
        yield lab


@pytest.fixture(scope="package")
def chromium():
    from playwright.sync_api import sync_playwright

    # It finds no name but loopback's, so neither it nor a page can reach out.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]
    # With no screen, drawing through a simulated GPU only costs time.
    flags += ["--disable-gpu", "--disable-software-rasterizer"]
    program = os.environ.get("CHROMIUM") or require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def browse(chromium, started):
    """Open a lab's page. The test fails on a script error or a Content-Security-Policy block."""
    complaints = []

    def opened(lab, path="/", with_token=True, **options):
        if with_token:
            options["extra_http_headers"] = {"Authorization": f"Bearer {lab.admin}"}
        context = started(chromium.new_context(base_url=lab.server.http_url, **options))
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("dialog", lambda dialog: complaints.append(dialog.dismiss()))
        page.on(
            "console", lambda message: "Policy" in message.text and complaints.append(message.text)
        )
        page.goto(path)
        return page

    yield opened
    assert not complaints
