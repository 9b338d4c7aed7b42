"""Helpers shared by the Linux and Windows readers of variables."""

import json
from collections.abc import Mapping

from gpufleet_agent.locators.jupyter import kernels_of
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import VariableSource
from gpufleet_proto.scan_pb2 import Account


def source_of(
    kind: VariableSource.Kind,
    origin: str,
    before: dict[str, str],
    after: dict[str, str],
    doubts: list[str],
) -> VariableSource:
    return VariableSource(
        kind=kind,
        origin=origin,
        variables={name: value for name, value in after.items() if before.get(name) != value},
        unset=[name for name in before if name not in after],
        doubts=list(dict.fromkeys(doubts))[:8],
    )


def is_active(prefix: str, account: Account, login: Mapping[str, str]) -> bool:
    """Return True if whoever runs `check` has already activated this environment."""
    active = filter(None, map(login.get, ("CONDA_PREFIX", "VIRTUAL_ENV")))
    return account.is_caller and prefix in map(files.real_path, active)


def kernel_sources(prefix: str, account: Account, login: Mapping[str, str]) -> list[VariableSource]:
    kernels = kernels_of(account.home)
    return [kernel.variable_source(login) for kernel in kernels if kernel.environment == prefix]


def conda_scripts(prefix: str) -> list[str]:
    return [p for p in files.paths_in(f"{prefix}/etc/conda/activate.d") if p.endswith(".sh")]


def conda_variable_files(prefix: str) -> list[str]:
    return [*files.paths_in(f"{prefix}/etc/conda/env_vars.d"), f"{prefix}/conda-meta/state"]


def saved_variables(path: str) -> dict[str, str]:
    """Return what `conda env config vars set` saved. conda does not expand these values."""
    try:
        saved = json.loads(files.read_text_or_empty(path) or "{}")
        saved = saved.get("env_vars", saved)
        return {
            name: files.printable_path(value)
            for name, value in saved.items()
            if isinstance(value, str) and value != "***unset***"
        }
    except (ValueError, AttributeError, RecursionError):
        return {}
