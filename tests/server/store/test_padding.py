"""The queries that follow the fleet must not fill each connection's cache of statements."""

from sqlalchemy import event

from gpufleet_server.store import environments
from gpufleet_server.store.database import Database
from gpufleet_server.store.engines import padded


def test_padding_keeps_the_values_and_leaves_few_lengths():
    lists = [list(range(count)) for count in range(513)]
    assert all(set(padded(values)) == set(values) for values in lists)
    assert {len(padded(values)) for values in lists} == {0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512}


def test_any_number_of_environments_is_looked_up_with_a_few_statements(tmp_path, started):
    database, statements = started(Database(f"sqlite:///{tmp_path}/db")), set()
    with database.writing() as connection:
        event.listen(connection, "before_cursor_execute", lambda *call: statements.add(call[2]))
        for count in range(1, 101):
            given = {str(number): (b"", 0) for number in range(count)}
            environments.save(connection, given)
    assert len([text for text in statements if text.startswith("SELECT")]) == 8
