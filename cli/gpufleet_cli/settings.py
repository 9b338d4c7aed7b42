"""Settings come from a flag, then from GPUFLEET_*, then from a TOML file."""

import difflib
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from gpufleet_agent.system import running
from gpufleet_cli.text_files import read_text
from gpufleet_proto.errors import InputError
from gpufleet_proto.private_files import refuse_if_planted

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

KEYS = (
    *("data-dir", "listen", "http-listen", "advertise", "database", "webhook", "http-access"),
    *("silent-after", "digest-window", "state-dir", "join", "scan", "exclude", "host-root"),
    *("heartbeat", "search-interval", "token", "join-file", "http-host", "hide-users"),
    *("keep-history", "tls-cert", "tls-key"),
)
TABLES = ("channel", "smtp", "owners", "groups")


def system_file() -> Path:
    return running.system_settings_folder() / "gpufleet.toml"


def config_dir() -> Path:
    import platformdirs

    return platformdirs.user_config_path("gpufleet", appauthor=False)


def default_dir(purpose: str) -> Path:
    import platformdirs

    own = platformdirs.user_data_path("gpufleet", appauthor=False)
    return (running.system_data_folder() or own) / purpose


class _Setting(click.Option):
    def handle_parse_result(
        self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]
    ) -> tuple[Any, list[str]]:
        """A bad value's error says where the value came from."""
        try:
            return super().handle_parse_result(ctx, opts, args)
        except (click.BadParameter, InputError) as error:
            place = f"'{self.opts[0][2:]}' in {ctx.meta.get('settings_file')}"
            if self.name in opts or os.environ.get(str(self.envvar)):
                place = self.opts[0] if self.name in opts else str(self.envvar)
            why = error.message if isinstance(error, click.BadParameter) else error
            raise InputError(f"{place}: {why}") from None

    def get_default(self, ctx: click.Context, call: bool = True) -> Any:
        value = ctx.meta.get("settings", {}).get(self.opts[0][2:])
        if value is None:
            return super().get_default(ctx, call)
        if self.is_flag:
            if isinstance(value, list | dict):
                raise InputError("it must be true or false.")
            return click.BOOL.convert(str(value), self, ctx)
        values = value if isinstance(value, list) and self.multiple else [value]
        if any(isinstance(one, bool | list | dict) for one in values):
            or_list = ", or a list of such" if self.multiple else ""
            raise InputError(f"it must be text in quotes{or_list}.")
        return [str(one) for one in values] if self.multiple else str(value)


def setting(flag: str, **attributes: Any) -> Callable[[Decorated], Decorated]:
    assert flag[2:] in KEYS
    variable = f"GPUFLEET_{flag[2:].upper().replace('-', '_')}"
    return click.option(flag, cls=_Setting, envvar=variable, **attributes)


def _load(ctx: click.Context, _option: click.Parameter, named: str | None) -> None:
    if not named and "settings" in ctx.meta:
        return
    usual = (
        path for path in (config_dir() / "gpufleet.toml", system_file()) if os.access(path, os.R_OK)
    )
    path = named or next(usual, None)
    if path:
        refuse_if_planted(Path(path))
    ctx.meta["settings_file"], ctx.meta["settings"] = path, _parse(str(path)) if path else {}


def _parse(path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        content = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        is_path = re.search(r"Unescaped|hex value|scalar value", str(error))
        hint = "Put a path with \\ in 'single quotes'." if is_path else "Text goes in quotes."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from None
    settings = {key.lower().replace("_", "-"): value for key, value in content.items()}
    for key in settings.keys() - {*KEYS, *TABLES}:
        close = difflib.get_close_matches(key, [*KEYS, *TABLES], n=1)
        hint = f"Did you mean '{close[0]}'?" if close else "docs/settings.md lists them."
        raise InputError(f"{path} has an unknown setting '{key}'. {hint}")
    return settings


config_option = click.option(
    "--config",
    envvar="GPUFLEET_CONFIG",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="The settings file.",
)


def tables() -> dict[str, Any]:
    found = click.get_current_context().meta.get("settings", {})
    return {name: found[name] for name in TABLES if name in found}
