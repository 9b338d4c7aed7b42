"""A URL's filters as the Selection that a command's flags would give."""

from werkzeug.exceptions import NotFound

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.web import query

_FIELDS = {
    "host": "hosts",
    "group": "groups",
    "owner": "owners",
    "status": "statuses",
    "gpu": "gpus",
    "version": "versions",
    "presence": "presences",
}
KEYS = tuple(_FIELDS)


def selection(*keys: str) -> Selection:
    """Return what the URL gives for these keys. Like a flag, each may be repeated."""
    return Selection(**{_FIELDS[key]: query.texts(key) for key in keys})


def host_named(fleet: Fleet, name: str) -> HostView:
    try:
        found = fleet.named(name)
    except InputError as error:
        raise NotFound(f"{error} It may have been renamed or retired.") from None
    return fleet.one(name) if found[1:] else found[0]
