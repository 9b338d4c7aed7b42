"""Sketches only save time: the fleet must read the same with them as without."""

import gc
import random

import pytest
from sqlalchemy import delete, update

from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_server.store import tables
from gpufleet_server.verdict_cache import cache
from gpufleet_server.verdict_cache.cache import CachedJudgedSnapshot
from gpufleet_server.verdict_cache.index import index_of, unpacked
from tests.server.test_stacks import random_host
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot


def verdicts(lab):
    return lab.ask("ListVerdicts", pb.Selection())


def write(lab, statement):
    with lab.server.database.writing() as connection:
        connection.execute(statement)


def test_a_server_gives_the_same_verdicts_with_them_and_without(new_lab, database_url):
    lab, chance = new_lab(database=database_url), random.Random(5)
    for number in range(5):
        facts = random_host(chance)
        facts.host.name = f"ws-{number}"
        lab.host(facts)
    with_them = verdicts(lab)
    write(lab, update(tables.snapshots).values(sketch=None))
    lab.restart()
    assert verdicts(lab) == with_them
    assert len({one.host for one in with_them}) == 5


def test_environments_of_a_known_shape_are_not_read_at_a_start(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment("vision", TF, OLD_CUDNN)))
    before, keeps_the_shape = verdicts(lab), index_of(snapshot(environment("ocr", TF, OLD_CUDNN)))
    lab.restart()
    write(lab, delete(tables.environments))
    assert verdicts(lab) == before
    assert keeps_the_shape.spots


def test_one_with_a_shape_that_this_process_has_not_met_is_of_no_use():
    sketch = index_of(snapshot(environment("vision", "torch==2.0.1", "numpy==1.23.1")))
    packed = sketch.packed()
    assert unpacked(packed) == sketch
    del sketch
    cache._recent.clear()
    gc.collect()
    assert unpacked(packed) is None


@pytest.mark.parametrize("is_mentioned_first", [True, False])
def test_an_earlier_spot_is_not_kept_once_the_host_names_that_home(is_mentioned_first):
    plain = snapshot(environment("vision", "tensorflow==2.15.1"))
    mentioning = snapshot(environment("vision", "tensorflow==2.15.1"))
    mentioning.system.toolkits.add(path="/home/user1/cuda-12.2", version="12.2")
    first, then = (mentioning, plain) if is_mentioned_first else (plain, mentioning)
    earlier = index_of(first)
    sketch = index_of(then, earlier.spots)
    assert sketch == index_of(then) != earlier
    assert CachedJudgedSnapshot(then, sketch).verdicts == judge(then)


def test_an_environment_that_is_listed_twice_counts_once(new_lab):
    lab, good, bad = new_lab(), environment(), environment("ocr", TF, OLD_CUDNN)
    lab.host(snapshot(good, good, bad), snapshot(good, bad, bad, driver="580.95.05"))
    assert sorted((one.environment_name, one.status) for one in verdicts(lab)) == [
        ("ocr", "broken"),
        ("vision", "ok"),
    ]
    assert lab.alerts() == []
