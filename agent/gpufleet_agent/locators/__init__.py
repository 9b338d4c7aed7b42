"""Finds environments. Each locator lists candidates of one kind; `walk` finds the rest."""

from collections.abc import Callable, Iterable

from gpufleet_agent.locators import places
from gpufleet_agent.locators.conda import conda_environments
from gpufleet_agent.locators.jupyter import kernel_environments
from gpufleet_agent.locators.managers import managed_environments

# Each gets a home folder. A candidate that is not an environment is dropped later.
LOCATORS: list[Callable[[str], Iterable[str]]] = [
    conda_environments,
    managed_environments,
    kernel_environments,
    places.user_sites,
    places.installed_pythons,
]
