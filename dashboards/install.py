"""Provisions the dashboards in this machine's Grafana. It needs only Python's standard library."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


def _page_variable(board: Any) -> Any:
    return next(item for item in board["templating"]["list"] if item["name"] == "page")


def _address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#][^\s?#]*", text):
        raise argparse.ArgumentTypeError("give an address such as https://gpus.lab.example:7441")
    return text.rstrip("/")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install(grafana: Path, page: str | None) -> str:
    """Write the files, and return the page's address: by default, the one installed before."""
    folder = grafana / "gpufleet/dashboards"
    if page is None:
        before = folder / "fleet.json"
        known = before if before.exists() else _HERE / "grafana/fleet.json"
        page = str(_page_variable(json.loads(known.read_text()))["query"])
    for file in _HERE.glob("grafana/*.json"):
        board = json.loads(file.read_text())
        _page_variable(board).update(query=page, current={"text": page, "value": page})
        _write(folder / file.name, json.dumps(board, indent=2))
    provider = "provisioning/dashboards/gpufleet.yml"
    source = "provisioning/datasources/gpufleet.yml"
    _write(grafana / provider, (_HERE / provider).read_text().replace("/etc/grafana", str(grafana)))
    if not (grafana / source).exists():
        _write(grafana / source, (_HERE / source).read_text())
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=_address, help="gpufleet's page, as browsers reach it")
    parser.add_argument("--grafana", type=Path, default="/etc/grafana", help="Grafana's settings")
    options = parser.parse_args()
    if not options.grafana.is_dir():
        parser.error(f"{options.grafana} is not a folder. Name Grafana's with --grafana.")
    # Grafana runs as a user of its own.
    os.umask(0o022)
    try:
        page = install(options.grafana.resolve(), options.page)
    except OSError as error:
        parser.error(f"{error}. Run it as a user who may write there.")
    except (ValueError, LookupError, StopIteration):
        parser.error("The installed fleet.json has no page's address. Give it with --page.")
    print(f"Installed, with links to {page}. Now: sudo systemctl restart grafana-server")


if __name__ == "__main__":
    main()
