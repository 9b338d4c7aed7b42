"""The agent saves only what has changed in its memory, and reads all of it back."""

import random
from contextlib import closing

import pytest

from gpufleet_agent.daemon.state import State, read_memory


@pytest.fixture
def state(tmp_path):
    with closing(State(tmp_path)) as state:
        state.memory.digest = b"reported"
        for number in range(100):
            state.memory.environments[f"/env{number}"].owner = "user1"
        state.save_memory()
        yield state


def test_one_change_leaves_the_other_environments_unwritten(state):
    whole = (state.folder / "memory.json").read_bytes()
    state.memory.sequence = 2
    state.memory.environments["/env7"].frameworks["torch"] = "2.6.0"
    state.save_memory()
    assert (state.folder / "memory.json").read_bytes() == whole
    assert (state.folder / "memory-changes.json").read_text().count("/env") == 1
    assert read_memory(state.folder) == state.memory


def test_any_run_of_changes_is_read_back(state):
    rng, memory = random.Random(1), state.memory
    for step in range(80):
        key, entries = f"/env{rng.randrange(120)}", rng.choice([memory.environments, memory.images])
        if key in entries and rng.random() < 0.4:
            del entries[key]
        else:
            entries[key].uid = step + 1
        memory.kernel_record = rng.randrange(2)
        del memory.gpus[rng.randrange(2) :]
        memory.gpus.add(uuid=str(step))
        state.save_memory()
        assert read_memory(state.folder) == memory


def test_changes_to_a_memory_that_an_earlier_release_has_since_replaced_are_ignored(state):
    state.memory.sequence = 2
    state.save_memory()
    (state.folder / "memory.json").write_text('{"sequence": "9"}')
    assert read_memory(state.folder).sequence == 9
