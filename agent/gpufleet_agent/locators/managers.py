"""Lists the environments that tools such as pipx and Poetry keep in folders of their own."""

from collections.abc import Iterator

from gpufleet_agent.locators import places
from gpufleet_agent.system import files


def managed_environments(home: str) -> Iterator[str]:
    for folder in places.MANAGED_FOLDERS:
        for prefix in files.paths_in(f"{home}/{folder}"):
            yield prefix
            yield from files.paths_in(f"{prefix}/envs")
