"""The fleet that benchmarks and property tests use must not flatter the product."""

from collections import Counter

from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import Environment
from tests.support.varied_fleet import VariedHost


def test_environments_differ_in_more_than_their_names():
    def without_names(environment):
        packages = tuple((p.name, p.version) for p in environment.sites[0].packages)
        return packages, environment.python_version

    environments = [e for number in range(10) for e in VariedHost(number).snapshot().environments]
    assert len(set(map(without_names, environments))) == len(environments) == 100


def test_a_recipe_gives_the_bytes_that_an_agent_would_hash():
    with_images, windows = VariedHost(2), VariedHost(13)
    for recipe in (*with_images.recipes, *windows.recipes):
        facts = recipe.serialised()
        assert Environment.FromString(facts).SerializeToString(deterministic=True) == facts


def test_most_environments_work_and_an_old_driver_breaks_most():
    hosts = [VariedHost(number) for number in range(4)]

    def share_ok():
        statuses = Counter(verdict.status for host in hosts for verdict in judge(host.snapshot()))
        return statuses["ok"] / statuses.total()

    assert share_ok() > 0.6
    for host in hosts:
        host.driver = "470.256.02"
    assert share_ok() < 0.3
