"""The times of a rollout or a silence, which lie ahead."""

from datetime import datetime

import pytest

from gpufleet_common.values import parse_future_time
from gpufleet_proto.errors import InputError

NOW = datetime(2026, 1, 31, 9, 30).timestamp()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("22:00", "2026-01-31 22:00"),
        (" 2:05", "2026-02-01 02:05"),
        ("09:30", "2026-02-01 09:30"),
        ("2h", "2026-01-31 11:30"),
        ("2026-03-06 22:00", "2026-03-06 22:00"),
    ],
)
def test_a_time_of_day_or_a_length_lies_ahead(text, meant):
    assert parse_future_time(text, NOW) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize("text", ["tonight", "24:00", "22:60", ""])
def test_other_text_gets_examples_that_lie_ahead(text):
    with pytest.raises(InputError, match="Write 22:00"):
        parse_future_time(text, NOW)
