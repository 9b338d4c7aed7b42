"""Reads all the facts of one environment."""

from gpufleet_agent import variables
from gpufleet_agent.environments.distributions.reader import links_gpu_libraries, read_distributions
from gpufleet_agent.environments.managers import manager_of
from gpufleet_agent.environments.packages import conda_packages
from gpufleet_agent.environments.sites import SiteFolder, fixed_sites, variable_sites
from gpufleet_agent.frameworks import READERS
from gpufleet_agent.layouts import identify
from gpufleet_agent.layouts.base import Layout
from gpufleet_agent.libraries.compilers import read_build_tools
from gpufleet_agent.libraries.library import read_library
from gpufleet_agent.libraries.links import read_links
from gpufleet_agent.libraries.preloads import read_preloads
from gpufleet_agent.scanning.library_folders import candidate_folders
from gpufleet_agent.system import files, mounts
from gpufleet_proto.facts_pb2 import Environment, Library, Probe, Site, VariableSource
from gpufleet_proto.scan_pb2 import Account


def read_environment(
    path: str, account: Account, processes: list[VariableSource], *, is_named: bool = False
) -> Environment | None:
    """Return the environment at `path`, or None if nothing in it uses a GPU. Raises OSError."""
    mounts.refuse_if_hung(path)
    layout = identify(path, account.home) or variables.module_layout(path, account)
    if not layout:
        if files.fingerprint_of(f"{path}/.") == files.HIDDEN:
            raise OSError(f"{path} cannot be entered")
        return None
    sites = fixed_sites(layout)
    _read_builds(sites, sites)
    own = [site.facts for site in sites if layout.kind != "user-site" or site.path == path]
    has_builds = any(site.builds for site in own)
    for site in own:
        if site.probe.state == Probe.UNREADABLE and (site.role == Site.OWN or not has_builds):
            raise OSError(site.probe.detail)
    if not (has_builds or is_named):
        own_sites = [site for site in sites if site.facts in own and site.facts.role != Site.BASE]
        if not links_gpu_libraries(own_sites, layout.minor):
            return None

    sources, modules = variables.read_variables(layout, account, [site.path for site in sites])
    sources += processes
    settings = [source.variables for source in sources]
    settings += [outcome.difference.variables for outcome in modules.outcomes] if modules else []
    extra = variable_sites(layout, account.home, settings, skip=[site.path for site in sites])
    _read_builds(extra, extra + sites)
    sites += extra
    read_distributions(sites, layout.minor, account.host_root)
    manager, project = manager_of(layout, [site.path for site in sites])
    listed = {found.package.name for site in sites for found in site.facts.distributions}
    environment = Environment(
        path=path,
        kind=layout.kind,
        probe=files.read(),
        python_version=layout.python or None,
        interpreter=_interpreter(layout),
        sites=[site.facts for site in sites],
        variable_sources=sources,
        conda_packages=conda_packages(path, listed) if layout.kind == "conda" else [],
        last_changed=_last_changed(layout),
        manager=manager,
        project=project,
        modules=modules,
    )
    environment.preloads.extend(read_preloads(environment, account.host_root))
    read_build_tools(environment, account.host_root)
    environment.folders.extend(candidate_folders(environment, sites, account.home))
    read_links(environment, account.host_root)
    return environment


def _read_builds(sites: list[SiteFolder], importable: list[SiteFolder]) -> None:
    for site in sites:
        builds = (read_build(site, importable) for read_build in READERS)
        site.facts.builds.extend(filter(None, builds))


def _interpreter(layout: Layout) -> Library | None:
    if not layout.interpreter:
        # A user's site folder serves whichever Python the user starts.
        no_python = Library(probe=files.unreadable(f"{layout.path} holds no Python"))
        return None if layout.kind == "user-site" else no_python
    program = layout.launched or layout.interpreter
    if files.record_fingerprint(program) == files.ABSENT:
        real_path = files.printable_path(files.real_path(program))
        return Library(path=layout.interpreter, probe=files.absent(), real_path=real_path)
    interpreter = read_library(layout.interpreter, executable=True)
    if not interpreter:
        reason = f"{layout.interpreter} is not a program for this machine"
        return Library(path=layout.interpreter, probe=files.unreadable(reason))
    if layout.launched:
        interpreter.real_path = files.real_path(layout.launched)
    return interpreter


def _last_changed(layout: Layout) -> int:
    folders = [*layout.own_sites, f"{layout.path}/conda-meta"]
    times = (int(files.status(folder).st_mtime) for folder in folders if files.is_dir(folder))
    return max(times, default=0)
