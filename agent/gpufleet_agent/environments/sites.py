"""Reads the folders that an environment may import from, with their packages."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gpufleet_agent import layouts
from gpufleet_agent.environments.packages import Installed, installed_in
from gpufleet_agent.layouts.base import Layout
from gpufleet_agent.system import files, paths
from gpufleet_proto.facts_pb2 import Site

MAX_SITES = 256


@dataclass
class SiteFolder:
    facts: Site
    installed: list[Installed] = field(default_factory=list)

    @property
    def path(self) -> str:
        return self.facts.path

    @property
    def slashed_path(self) -> str:
        """The path with the separator that RECORD has on every system."""
        return self.path.replace(os.sep, "/")


def fixed_sites(layout: Layout) -> list[SiteFolder]:
    """Return the site folders that do not depend on who starts the environment, or how."""
    places = [(path, Site.OWN) for path in layout.own_sites]
    places += [(added, Site.ADDED) for path in layout.own_sites for added in _pth_folders(path)]
    places += [(path, Site.BASE) for path in layout.base_sites]
    return _read_sites(places, skip=())


def variable_sites(
    layout: Layout, home: str, settings: Iterable[Mapping[str, str]], skip: Iterable[str]
) -> list[SiteFolder]:
    """Return the site folders that any of the variable `settings` would add."""
    places = []
    user_bases = [layouts.default_user_base(home)]
    for values in settings:
        added = paths.folders_in(values.get("PYTHONPATH", ""))
        added += easybuild_sites(values, layout.minor, [*layout.own_sites, *layout.base_sites])
        places += [(path, Site.PYTHONPATH) for path in added]
        user_bases += paths.folders_in(values.get("PYTHONUSERBASE", ""))
    if layout.sees_user_site:
        places += [(layouts.user_site_under(base, layout.minor), Site.USER) for base in user_bases]
    return _read_sites(places, skip)


def easybuild_sites(values: Mapping[str, str], minor: str, sites: Iterable[str]) -> list[str]:
    """Return the folders that EasyBuild's sitecustomize.py adds, if Python would import it."""
    prefixes = paths.folders_in(values.get("EBPYTHONPREFIXES", ""))
    searched = [*paths.folders_in(values.get("PYTHONPATH", "")), *sites] if prefixes else []
    script = next(filter(files.exists, (f"{folder}/sitecustomize.py" for folder in searched)), None)
    if not script or "EBPYTHONPREFIXES" not in files.read_text_or_empty(script):
        return []
    return [layouts.user_site_under(prefix, minor) for prefix in prefixes]


def _read_sites(places: list[tuple[str, Site.Role]], skip: Iterable[str]) -> list[SiteFolder]:
    sites: list[SiteFolder] = []
    seen = set(skip)
    for path, role in places:
        if path in seen or files.record_fingerprint(path) == files.ABSENT:
            continue
        if len(sites) == MAX_SITES:
            probe = files.unreadable(f"{path} is past the {MAX_SITES} folders that are read")
            return [*sites, SiteFolder(Site(path=path, role=role, probe=probe))]
        seen.add(path)
        site = SiteFolder(Site(path=path, role=role, probe=files.read()))
        try:
            site.installed = installed_in(path)
        except OSError as error:
            site.facts.probe.CopyFrom(files.unreadable(error))
        site.facts.packages.extend(installed.package for installed in site.installed)
        sites.append(site)
    return sites


def _pth_folders(site: str) -> list[str]:
    """Return the folders that .pth files add, as for editable installs. Skip `import` lines."""
    lines = [
        line.rstrip()
        for path in files.paths_in(site)
        if path.endswith(".pth")
        for line in files.read_text_or_empty(path, limit=64 << 10).splitlines()
    ]
    folders = [
        os.path.normpath(os.path.join(site, line))
        for line in dict.fromkeys(lines)
        if line and not line.startswith(("#", "import ", "import\t")) and "\0" not in line
    ]
    return list(filter(files.is_dir, folders))
