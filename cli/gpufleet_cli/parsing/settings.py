"""Options whose value comes from a flag, then from GPUFLEET_*, then from the settings file."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from gpufleet._internal.settings import (
    KEYS,
    LISTS,
    TABLES,
    as_texts,
    normalised,
    read_settings,
    system_file,
    tables_called,
    variable_of,
)
from gpufleet_proto.errors import InputError

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

log = logging.getLogger(__name__)


class _Setting(click.Option):
    def handle_parse_result(
        self, ctx: click.Context, opts: Mapping[str, Any], args: list[str]
    ) -> tuple[Any, list[str]]:
        """Parse the value, naming its flag, variable or file in any error."""
        try:
            return super().handle_parse_result(ctx, opts, args)
        except (click.BadParameter, InputError) as error:
            source = f"'{self.opts[0][2:]}' in {ctx.meta.get('settings_file')}"
            if self.name in opts or os.environ.get(str(self.envvar)):
                source = self.opts[0] if self.name in opts else str(self.envvar)
            reason = error.message if isinstance(error, click.BadParameter) else error
            raise InputError(f"{source}: {reason}") from None

    def get_default(self, ctx: click.Context, call: bool = True) -> Any:
        value = ctx.meta.get("settings", {}).get(self.opts[0][2:])
        if value is None:
            return super().get_default(ctx, call)
        if self.is_flag:
            if isinstance(value, list | dict):
                raise InputError("it must be true or false.")
            return click.BOOL.convert(str(value), self, ctx)
        texts = as_texts(value, self.multiple)
        return texts if self.multiple else texts[0]


def setting(flag: str, **attributes: Any) -> Callable[[Decorated], Decorated]:
    assert flag[2:] in KEYS
    assert bool(attributes.get("multiple")) == (flag[2:] in LISTS)
    return click.option(flag, cls=_Setting, envvar=variable_of(flag[2:]), **attributes)


def _load(ctx: click.Context, _option: click.Parameter, path: str | None) -> None:
    if path or "settings" not in ctx.meta:
        ctx.meta["settings_file"], ctx.meta["settings"] = read_settings(path)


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
    """Return the server's tables from the settings file, and warn of settings with no effect."""
    meta = click.get_current_context().meta
    settings = meta.get("settings", {})
    if not meta.get("settings_file") and os.path.exists(system_file()):
        log.warning("%s is not used, because this user may not read it.", system_file())
    channels = [
        {normalised(key): value for key, value in table.items()}
        for table in tables_called("channel", settings)
    ]
    mail = [channel for channel in channels if str(channel.get("type")).lower() == "mail"]
    if settings.get("smtp") and not mail:
        log.warning('[smtp] is not used: no [[channel]] has type = "mail". No mail will be sent.')
    if settings.get("owners") and not any(channel.get("owners") for channel in mail):
        log.warning("[owners] is not used: no mail [[channel]] has owners = true.")
    return {name: settings[name] for name in TABLES if name in settings}
