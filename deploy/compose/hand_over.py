"""Gives Prometheus a metrics token and the CA's certificate, and Grafana its dashboards and a
password. Neither may see the server's own folder, which holds the CA's key."""

import argparse
import http.client
import json
import os
import secrets
import socket
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

from gpufleet_proto.tokens import SERVER_NAME, split_address

_DASHBOARDS = Path(__file__).parent / "dashboards"


def status_of(server: str, path: str, certificate: Path, token: str = "") -> int:
    """Return the HTTP status, trusting the server by its CA and fixed name as Prometheus does."""
    trust = ssl.create_default_context(cafile=certificate)
    with closing(http.client.HTTPConnection(server)) as connection:
        plain = socket.create_connection(split_address(server), timeout=25)
        connection.sock = trust.wrap_socket(plain, server_hostname=SERVER_NAME)
        connection.request("HEAD", path, headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status


def share(path: Path, text: str) -> None:
    """Write a world-readable file: each container has its own user. The volume limits access."""
    path.parent.mkdir(exist_ok=True)
    scratch = path.with_name(f"{path.name}.new")
    scratch.write_text(text)
    scratch.replace(path)


def serve_prometheus(folder: Path, server: str, certificate: Path) -> None:
    share(folder / "ca.pem", certificate.read_text())
    token = folder / "metrics.token"
    if not token.exists() or status_of(server, "/metrics", certificate, token.read_text()) == 401:
        command = ["gpufleet", "token", "create", "--role", "metrics", "--name", "Prometheus"]
        share(token, subprocess.check_output(command, text=True).strip())


def serve_grafana(folder: Path, page: str) -> None:
    if not (folder / "admin-password").exists():
        share(folder / "admin-password", f"{secrets.token_urlsafe(18)}\n")
    for file in _DASHBOARDS.glob("*.json"):
        board = json.loads(file.read_text())
        (address,) = (item for item in board["templating"]["list"] if item["name"] == "page")
        address.update(query=page, current={"text": page, "value": page})
        share(folder / "dashboards" / file.name, json.dumps(board, indent=2))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:7441")
    parser.add_argument("--only-check-health", action="store_true")
    parser.add_argument("--page")
    parser.add_argument("--for-prometheus", type=Path)
    parser.add_argument("--for-grafana", type=Path)
    options = parser.parse_args()
    certificate = Path(os.environ["GPUFLEET_DATA_DIR"]) / "ca/ca.pem"
    if options.only_check_health:
        return 0 if status_of(options.server, "/healthz", certificate) == 200 else 1
    os.umask(0o022)
    serve_prometheus(options.for_prometheus, options.server, certificate)
    serve_grafana(options.for_grafana, options.page)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
