"""Where environments may be. Each locator gives leads for one kind; `walk` finds the rest."""

from collections.abc import Callable, Iterable

from gpufleet_agent.locators import places
from gpufleet_agent.locators.conda import conda_environments
from gpufleet_agent.locators.jupyter import kernel_environments
from gpufleet_agent.locators.managers import managed_environments

# Each gets a home folder. A lead that turns out to be no environment is dropped.
LOCATORS: list[Callable[[str], Iterable[str]]] = [
    conda_environments,
    managed_environments,
    kernel_environments,
    places.user_sites,
    places.installed_pythons,
]
