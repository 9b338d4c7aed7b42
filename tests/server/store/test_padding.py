"""The queries that follow the fleet must not fill each connection's cache of statements."""

from sqlalchemy import event

from gpufleet_server.store import snapshots
from gpufleet_server.store.engines import padded
from tests.support.lab import Lab
from tests.support.snapshots import snapshot


def test_padding_keeps_the_values_and_leaves_few_lengths():
    lists = [list(range(count)) for count in range(513)]
    assert all(set(padded(one)) == set(one) for one in lists)
    assert {len(padded(one)) for one in lists} == {0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512}


def test_any_number_of_snapshots_is_read_with_a_few_statements(tmp_path, started):
    lab, statements = started(Lab(tmp_path)), set()
    lab.host(snapshot(name="ws-01"))
    with lab.server.database.reading() as connection:
        event.listen(connection, "before_cursor_execute", lambda *call: statements.add(call[2]))
        for count in range(1, 101):
            found = snapshots.load_many_without_environments(connection, [*range(count, 0, -1)])
            assert list(found) == [1]
    assert len([one for one in statements if "snapshots" in one]) == 8
