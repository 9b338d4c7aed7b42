"""Settings come from a flag, then from GPUFLEET_*, then from a TOML file."""

import difflib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from gpufleet_agent.system import running
from gpufleet_cli.inputs.toml_files import read_toml
from gpufleet_common.private_files import refuse_if_planted
from gpufleet_proto.errors import InputError

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

KEYS = (
    *("data-dir", "listen", "http-listen", "advertise", "database", "webhook", "http-access"),
    *("silent-after", "digest-window", "state-dir", "join", "scan", "exclude", "host-root"),
    *("heartbeat", "search-interval", "token", "join-file", "http-host", "hide-users"),
    *("keep-history", "tls-cert", "tls-key"),
)
TABLES = ("channel", "smtp", "owners", "groups")
_LISTS = ("advertise", "scan", "exclude", "http-host")
_PREFIX = "GPUFLEET_"

log = logging.getLogger(__name__)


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
    assert bool(attributes.get("multiple")) == (flag[2:] in _LISTS)
    return click.option(flag, cls=_Setting, envvar=_variable_of(flag[2:]), **attributes)


def _load(ctx: click.Context, _option: click.Parameter, named: str | None) -> None:
    if not named and "settings" in ctx.meta:
        return
    _refuse_misspelt_variables()
    usual = (
        path for path in (config_dir() / "gpufleet.toml", system_file()) if os.access(path, os.R_OK)
    )
    path = named or next(usual, None)
    if path:
        refuse_if_planted(Path(path))
    ctx.meta["settings_file"], ctx.meta["settings"] = path, _parse(str(path)) if path else {}


def _parse(path: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for written, value in read_toml(path).items():
        key = _normalised(written)
        if key not in (*KEYS, *TABLES):
            close = difflib.get_close_matches(key, [*KEYS, *TABLES], n=1)
            hint = f"Did you mean '{close[0]}'?" if close else "docs/settings.md lists them."
            raise InputError(f"{path} has an unknown setting '{key[:80]}'. {hint}")
        if key in settings:
            raise InputError(f"{path} has '{key}' twice, once as '{written}'. Keep one.")
        settings[key] = value
    for name in TABLES:
        for table in _tables_called(name, settings):
            _refuse_misplaced_settings(path, name, table)
    return settings


def _normalised(key: str) -> str:
    return key.lower().replace("_", "-")


def _nearest(key: str, keys: Sequence[str]) -> str | None:
    """The key that this is, or is a slip of the hand for."""
    return next(iter(difflib.get_close_matches(_normalised(key), keys, 1, cutoff=0.8)), None)


def _tables_called(name: str, settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    value = settings.get(name)
    listed = value if isinstance(value, list) else [value]
    return [table for table in listed if isinstance(table, dict)]


def _refuse_misplaced_settings(path: str, name: str, table: Mapping[str, Any]) -> None:
    """In TOML a table runs until the next one, so a line added at the end falls into it."""
    for key, value in table.items():
        # A user or a group may have a setting's name. Its value then tells the two apart.
        if name == "owners" and isinstance(value, str) and "@" in value and "/" not in value:
            continue
        if name == "groups" and isinstance(value, list):
            is_setting = _normalised(key) in _LISTS
            or_else = " If it is a group, give it another name."
        else:
            is_setting = bool(_nearest(key, KEYS))
            or_else = " If it is a group, put its hosts in [brackets]." if name == "groups" else ""
        if is_setting:
            header = "[[channel]]" if name == "channel" else f"[{name}]"
            raise InputError(
                f"In {path}, '{key}' is under {header}, where it is no setting. "
                f"It belongs above the first table.{or_else}"
            )


def _refuse_misspelt_variables() -> None:
    """Other names are left alone: scripts and Kubernetes make their own with this prefix."""
    keys = (*KEYS, "config")
    for name in os.environ:
        if name.upper().startswith(_PREFIX) and os.environ[name]:
            meant = _nearest(name[len(_PREFIX) :], keys)
            if meant and name != _variable_of(meant):
                raise InputError(
                    f"The variable {name} is no setting. Did you mean {_variable_of(meant)}? "
                    "If not, give it another name."
                )


def _variable_of(key: str) -> str:
    return _PREFIX + key.upper().replace("-", "_")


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
    """The server's tables. It also logs what the admin has written that will have no effect."""
    meta = click.get_current_context().meta
    found = meta.get("settings", {})
    if not meta.get("settings_file") and os.path.exists(system_file()):
        log.warning("%s is not used, because this user may not read it.", system_file())
    channels = [
        {_normalised(key): value for key, value in table.items()}
        for table in _tables_called("channel", found)
    ]
    mail = [channel for channel in channels if str(channel.get("type")).lower() == "mail"]
    if found.get("smtp") and not mail:
        log.warning('[smtp] is not used: no [[channel]] has type = "mail". No mail will be sent.')
    if found.get("owners") and not any(channel.get("owners") for channel in mail):
        log.warning("[owners] is not used: no mail [[channel]] has owners = true.")
    return {name: found[name] for name in TABLES if name in found}
