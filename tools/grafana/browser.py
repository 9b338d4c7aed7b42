"""Bundles Grafana's libraries from npm into one page, and opens it in Chromium."""

import filecmp
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from playwright.sync_api import Page, sync_playwright

_HERE = Path(__file__).parent
_HTML = """<!doctype html><meta charset="utf-8"><link rel="stylesheet" href="bundle.css">
<body style="margin: 0"><div id="root"></div><script src="bundle.js"></script>"""
_ESBUILD = [
    *("page.jsx", "--bundle", "--outfile=bundle.js", "--log-level=error"),
    *("--loader:.woff=dataurl", "--loader:.woff2=dataurl", "--loader:.ttf=dataurl"),
    *('--define:process.env.NODE_ENV="production"', "--define:global=window"),
    "--banner:js=window.process = {env: {}};",
]


def bundled(cache: Path) -> Path:
    """Return the page's folder. Packages are installed only when the lock file has changed."""
    cache.mkdir(parents=True, exist_ok=True)
    for file in _HERE.glob("*.js*"):
        shutil.copy(file, cache)
    lock, installed = _HERE / "package-lock.json", cache / "installed.json"
    if not installed.exists() or not filecmp.cmp(lock, installed, shallow=False):
        flags = ["--legacy-peer-deps", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "ci", *flags], cwd=cache, check=True)
        shutil.copy(lock, installed)
    subprocess.run([cache / "node_modules/.bin/esbuild", *_ESBUILD], cwd=cache, check=True)
    (cache / "page.html").write_text(_HTML)
    icons = cache / "node_modules/@grafana/ui/dist/public"
    shutil.copytree(icons, cache / "public/build", dirs_exist_ok=True)
    return cache


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def opened(folder: Path) -> Iterator[Page]:
    # It finds no name but loopback's, so the page cannot reach out.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    files = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder))
    Thread(target=files.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        page = browser.new_page(locale="en-GB")
        page.set_default_timeout(300_000)
        page.goto(f"http://127.0.0.1:{files.server_port}/page.html")
        yield page
