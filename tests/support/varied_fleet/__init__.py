"""A fleet as varied as a real one: nearly every environment and every host is distinct.

    VariedHost(7).snapshot()     the same number always gives the same host

It is made of byte templates, so that a load generator can make thousands of hosts.
"""

from tests.support.varied_fleet.hosts import VariedHost, shared_home

__all__ = ["VariedHost", "shared_home"]
