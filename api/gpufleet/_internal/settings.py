"""The settings file, the GPUFLEET_* variables and the default folders."""

import difflib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpufleet._internal.inputs.toml_files import read_toml
from gpufleet_agent.system import runtime
from gpufleet_common.private_files import require_trusted_owner
from gpufleet_proto.errors import InputError

KEYS = (
    *("data-dir", "listen", "http-listen", "advertise", "database", "webhook", "http-access"),
    *("silent-after", "digest-window", "state-dir", "join", "scan", "exclude", "host-root"),
    *("heartbeat", "search-interval", "token", "join-file", "http-host", "hide-users"),
    *("keep-history", "tls-cert", "tls-key", "cpu-job-after"),
)
TABLES = ("channel", "smtp", "owners", "groups")
LISTS = ("advertise", "scan", "exclude", "http-host")
_PREFIX = "GPUFLEET_"


def system_file() -> Path:
    return runtime.system_settings_folder() / "gpufleet.toml"


def config_dir() -> Path:
    import platformdirs

    return platformdirs.user_config_path("gpufleet", appauthor=False)


def default_dir(purpose: str) -> Path:
    import platformdirs

    user_dir = platformdirs.user_data_path("gpufleet", appauthor=False)
    return (runtime.system_data_folder() or user_dir) / purpose


def read_settings(config_path: str | None) -> tuple[str | None, dict[str, Any]]:
    """Return the path and content of the named settings file, or else of the usual one."""
    _refuse_misspelt_variables()
    defaults = (config_dir() / "gpufleet.toml", system_file())
    path = config_path or next((str(path) for path in defaults if os.access(path, os.R_OK)), None)
    if not path:
        return None, {}
    require_trusted_owner(Path(path))
    return path, _parse(path)


def configured(key: str) -> list[str]:
    """Return the values that a command would take for this setting if given no flag."""
    path, settings = read_settings(os.environ.get(variable_of("config")))
    if variable := os.environ.get(variable_of(key)):
        return variable.split() if key in LISTS else [variable]
    try:
        return as_texts(settings[key], key in LISTS) if key in settings else []
    except InputError as error:
        raise InputError(f"'{key}' in {path}: {error}") from None


def as_texts(value: object, may_be_list: bool) -> list[str]:
    """Return a value from the settings file as it would be typed after its flag."""
    values = value if isinstance(value, list) and may_be_list else [value]
    if any(isinstance(item, bool | list | dict) for item in values):
        or_list = ", or a list of such" if may_be_list else ""
        raise InputError(f"it must be text in quotes{or_list}.")
    return [str(item) for item in values]


def _parse(path: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for written, value in read_toml(path).items():
        key = normalised(written)
        if key not in (*KEYS, *TABLES):
            close = difflib.get_close_matches(key, [*KEYS, *TABLES], n=1)
            hint = f"Did you mean '{close[0]}'?" if close else "docs/reference.md lists them."
            raise InputError(f"{path} has an unknown setting '{key[:80]}'. {hint}")
        if key in settings:
            raise InputError(f"{path} has '{key}' twice, once as '{written}'. Keep one.")
        settings[key] = value
    for name in TABLES:
        for table in tables_called(name, settings):
            _refuse_misplaced_settings(path, name, table)
    return settings


def normalised(key: str) -> str:
    return key.lower().replace("_", "-")


def _closest_key(key: str, keys: Sequence[str]) -> str | None:
    """Return the known key that `key` is, or is a likely typo of."""
    return next(iter(difflib.get_close_matches(normalised(key), keys, 1, cutoff=0.8)), None)


def tables_called(name: str, settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    value = settings.get(name)
    listed = value if isinstance(value, list) else [value]
    return [table for table in listed if isinstance(table, dict)]


def _refuse_misplaced_settings(path: str, name: str, table: Mapping[str, Any]) -> None:
    """Refuse a top-level setting inside a table, where TOML puts a line added at the end."""
    for key, value in table.items():
        # A user or a group may have a setting's name. Its value shows which is meant.
        if name == "owners" and isinstance(value, str) and "@" in value and "/" not in value:
            continue
        if name == "groups" and isinstance(value, list):
            is_setting = normalised(key) in LISTS
            hint = " If it is a group, give it another name."
        else:
            is_setting = bool(_closest_key(key, KEYS))
            hint = " If it is a group, put its hosts in [brackets]." if name == "groups" else ""
        if is_setting:
            header = "[[channel]]" if name == "channel" else f"[{name}]"
            raise InputError(
                f"In {path}, '{key}' is under {header}, where it is no setting. "
                f"It belongs above the first table.{hint}"
            )


def _refuse_misspelt_variables() -> None:
    """Refuse likely typos of GPUFLEET_* settings. Scripts and Kubernetes set other such names."""
    keys = (*KEYS, "config")
    for name in os.environ:
        if name.upper().startswith(_PREFIX) and os.environ[name]:
            meant = _closest_key(name[len(_PREFIX) :], keys)
            if meant and name != variable_of(meant):
                raise InputError(
                    f"The variable {name} is no setting. Did you mean {variable_of(meant)}? "
                    "If not, give it another name."
                )


def variable_of(key: str) -> str:
    return _PREFIX + key.upper().replace("-", "_")
