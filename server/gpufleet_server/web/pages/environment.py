"""One environment, as a chain from the GPU to the framework."""

from flask import g, render_template
from werkzeug.exceptions import NotFound

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import ListAlertsRequest, Selection
from gpufleet_proto.images import every_environment
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.notify.alert_kinds import GPU_FAULT, GPU_MISSING
from gpufleet_server.queries import alerts
from gpufleet_server.verdict_cache.stacks import EnvironmentVerdicts
from gpufleet_server.web import filters, formatting, query, stack_diagram
from gpufleet_server.web.pages.host import timeline


def show(fleet: Fleet) -> str:
    host = filters.host_named(fleet, query.required("host"))
    judged = _environment_named(host, query.required("name"), query.text("owner"))
    verdicts = formatting.group_alike(host.of(judged))
    on_host = alerts.selected(fleet, ListAlertsRequest(selection=Selection(hosts=[host.row.id])))
    return render_template(
        "environment.html",
        worst=verdicts[0][0],
        facts=every_environment(judged.stack.snapshot())[0],
        chains=[(v, gpus, stack_diagram.links_of(v, gpus)) for v, gpus in verdicts],
        titles=stack_diagram.TITLES,
        presence=fleet.presence(host.row),
        last_seen=host.row.last_seen,
        # A working stack is of no use on a failing card.
        faults=[alert for alert in on_host if alert.kind in (GPU_FAULT, GPU_MISSING)],
        **timeline(fleet, host, judged.path),
    )


def _environment_named(host: HostView, name: str, owner: str) -> EnvironmentVerdicts:
    by_owner = {shown.owner: shown.judged for shown in host.environments if shown.name == name}
    if owner in by_owner:
        return by_owner[owner]
    if owner or not by_owner:
        whose = f" of '{owner}'" if owner else ""
        g.host = host.row.label
        raise NotFound(f"'{g.host}' has no environment '{name}'{whose}. It may have been deleted.")
    if len(by_owner) > 1:
        raise InputError(f"Several people have an environment '{name}' there. Add 'owner='.")
    return by_owner.popitem()[1]
