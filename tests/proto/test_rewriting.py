import random

import pytest
from google.protobuf import message_factory

from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.rewriting import replace_text, rewrite
from gpufleet_proto.verdicts_pb2 import Verdict

WORDS = ["/home/", "user1", "/venvs/dl", "/home/user1/venvs/dl", "é", "\n", "\x12\x05", "x" * 115]
PAIRS = [
    [("/home/user1/venvs/dl", "/home/user1/venvs/" + "n" * 17), ("/home/user1", "/home/u")],
    [("user1", ""), ("é", "e" * 200)],
]


def arbitrary(rng, field, depth):
    if field.message_type:
        return filled(rng, message_factory.GetMessageClass(field.message_type)(), depth + 1)
    if field.type == field.TYPE_STRING:
        return "".join(rng.choices(WORDS, k=rng.randrange(5)))
    return True if field.type == field.TYPE_BOOL else rng.choice([0, 1, 300, 2**31 - 1])


def filled(rng, message, depth=0):
    """Give a message arbitrary values in some of its fields, of every type that it has."""
    for field in message.DESCRIPTOR.fields:
        if rng.random() < 0.2 + depth / 10:
            continue
        held = getattr(message, field.name)
        if hasattr(held, "items"):
            key, value = (arbitrary(rng, part, depth) for part in field.message_type.fields)
            held[key] = value
        elif hasattr(held, "extend"):
            held.extend(arbitrary(rng, field, depth) for _ in range(rng.randrange(3)))
        elif field.message_type:
            held.CopyFrom(arbitrary(rng, field, depth))
        else:
            setattr(message, field.name, arbitrary(rng, field, depth))
    return message


@pytest.mark.parametrize("kind", [Snapshot, Environment, Verdict])
@pytest.mark.parametrize("pairs", PAIRS)
def test_replacing_in_bytes_gives_what_rewriting_each_string_gives(kind, pairs):
    def change(_field, text):
        for old, new in pairs:
            text = text.replace(old, new)
        return text

    for seed in range(25):
        message = filled(random.Random(seed), kind())
        replaced = replace_text(message.SerializeToString(), kind, pairs)
        rewrite(message, change)
        assert kind.FromString(replaced) == message, seed


@pytest.mark.parametrize(
    "unknown",
    [
        b"\xc2\x3e\x05user1",
        b"\xc1\x3euser1...\xc5\x3euser",
        # A group, around what looks like the first field.
        b"\xc3\x3e\x0a\x05user1\xc4\x3e",
    ],
)
def test_fields_of_a_newer_release_are_kept_as_they_are(unknown):
    message = Environment.FromString(unknown + Environment(path="/user1").SerializeToString())
    replaced = replace_text(message.SerializeToString(), Environment, [("user1", "u")])
    assert replaced == Environment(path="/u").SerializeToString() + unknown
