"""Flags that several commands share."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpufleet_cli.parsing.settings import Decorated, config_option, setting
from gpufleet_common.durations import parse_duration
from gpufleet_common.values import parse_future_time, parse_time
from gpufleet_proto.errors import InputError

DEFAULT_LISTEN = "0.0.0.0:7440"


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Generic only in the newest Click.
    """A parameter type whose `parse` function converts the text, or raises InputError."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InputError as error:
            self.fail(str(error), param, ctx)


def _retention_seconds(text: str) -> float:
    """Parse a retention time. "30" and "6m" are ambiguous, and a mistake deletes history."""
    if re.fullmatch(r"[0-9.]+ ?m?", text.strip().lower()):
        raise InputError(f"'{text}' could mean more than one thing. Write it like 90d or 2y.")
    return parse_duration(text)


def _address(text: str) -> str:
    from gpufleet_proto.tokens import join_address, split_address

    return join_address(*split_address(text))


DURATION = Parsed("duration", parse_duration)
TIME = Parsed("time", parse_time)
FUTURE_TIME = Parsed("time", parse_future_time)
ADDRESS = Parsed("host:port", _address)
TEXT = Parsed("text", lambda text: os.fsencode(text).decode("utf-8", "replace"))
FOLDER = Parsed("folder", lambda text: Path(text).expanduser())
FILE = Parsed("file", lambda text: Path(text).expanduser())


def combine_options(*decorators: Callable[[Any], Any]) -> Callable[[Decorated], Decorated]:
    def decorate(function: Decorated) -> Decorated:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def repeated(*names: str, **attributes: Any) -> Callable[[Decorated], Decorated]:
    """Return a text option that may be given several times."""
    return click.option(*names, multiple=True, type=TEXT, **attributes)


def package_options(packages_help: str, file_help: str) -> Callable[[Decorated], Decorated]:
    return combine_options(
        repeated("--packages", "--package", "-p", help=packages_help),
        click.option("--requirements", "-r", multiple=True, metavar="FILE", help=file_help),
    )


def _duration(flag: str, default: str, help: str) -> Callable[[Decorated], Decorated]:
    return setting(flag, type=DURATION, default=default, show_default=True, help=help)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
data_dir_option = setting("--data-dir", type=FOLDER, help="The server's folder.")
last_database_option = setting(
    "--database", metavar="URL", help="By default, that of the server that last ran in that folder."
)

scope_options = combine_options(
    setting(
        "--exclude",
        multiple=True,
        type=TEXT,
        metavar="PATTERN",
        help="Stay out of these folders: names, paths or patterns.",
    ),
    setting(
        "--host-root",
        type=TEXT,
        default="",
        metavar="FOLDER",
        help="Where the host's /proc, /sys and system folders are, if not under /.",
    ),
)
agent_options = combine_options(
    setting(
        "--scan",
        multiple=True,
        type=click.Path(readable=False),
        help="Look for environments only at and under this path.",
    ),
    scope_options,
    _duration("--heartbeat", "30s", "Time between heartbeats."),
    _duration("--search-interval", "5m", "Time between searches for new environments."),
)
server_options = combine_options(
    data_dir_option,
    setting(
        "--listen",
        type=ADDRESS,
        default=DEFAULT_LISTEN,
        show_default=True,
        help="Where agents and commands connect: gRPC over TLS.",
    ),
    setting(
        "--http-listen",
        type=ADDRESS,
        default="127.0.0.1:7441",
        show_default=True,
        help="Where the page, /metrics and /healthz are served.",
    ),
    setting(
        "--http-host",
        multiple=True,
        type=TEXT,
        metavar="NAME",
        help="Another name by which browsers ask for the page, such as a proxy's.",
    ),
    setting(
        "--advertise",
        type=ADDRESS,
        multiple=True,
        help="An address to put in tokens. By default, those that reach --listen.",
    ),
    setting(
        "--database",
        metavar="URL",
        help="postgresql://... By default, SQLite in the server's folder.",
    ),
    setting("--webhook", metavar="URL", help="Post each alert here, as JSON."),
    setting(
        "--http-access",
        type=click.Choice(["token", "open", "auto"], case_sensitive=False),
        default="token",
        show_default=True,
        help="token: all but /healthz need a token, with TLS off loopback. open: neither, so "
        "anyone who reaches the port sees everything. auto is the same as token.",
    ),
    _duration("--silent-after", "5m", "Alert on an agent that is not heard for this long."),
    _duration("--cpu-job-after", "10m", "Alert on a job that fell back to the CPU for this long."),
    _duration("--digest-window", "5m", "Chat and mail get one message on an upgrade in this time."),
    setting(
        "--keep-history",
        type=Parsed("duration", _retention_seconds),
        help="Forget changes and ended alerts that are older than this. By default, all are kept.",
    ),
    setting("--hide-users", is_flag=True, help="Show an alias in place of each user's name."),
    setting("--tls-cert", type=FILE, help="The lab's own certificate and its chain, as PEM."),
    setting("--tls-key", type=FILE, help="That certificate's key."),
)
client_options = combine_options(
    setting(
        "--token",
        help="A viewer or admin token, which process lists then show. Better: `gpufleet login`, "
        "or GPUFLEET_TOKEN.",
    ),
    config_option,
    json_option,
)
group_option = repeated("--group", "groups", help="Only the hosts of this group.")
host_options = combine_options(
    repeated("--host", "hosts", help="Only these hosts: a name or a pattern."), group_option
)
selection_options = combine_options(
    host_options, repeated("--owner", "owners", help="Only this user's environments.")
)
status_option = repeated("--status", "statuses", help="Only this status, such as broken.")
gpu_option = repeated(
    "--gpu", "gpus", help="Only this model: part of its name, or '=RTX 3060' for that model alone."
)
stack_options = combine_options(
    gpu_option,
    repeated(
        "--version",
        "versions",
        metavar="RANGE",
        help="Such as 'driver<550', 'torch>=2.4,<2.7' or 'driver==535 or 550'. Also cuda, cudnn "
        "and capability.",
    ),
)
