import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_common.decoding import decode
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.digest import snapshot_digest
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.text import printable
from gpufleet_proto.tokens import decode_token, encode_token, split_address

TOKEN = Token(
    secret="ab" * 24, addresses=["server:7440", "[::1]:7440"], ca_sha256=bytes(32), role="join"
)


@given(st.binary())
def test_any_bytes_become_one_printable_line(content):
    line = printable(decode(content))
    assert len(line.splitlines()) <= 1
    assert "\x1b" not in line


def test_a_token_survives_being_wrapped_and_quoted():
    assert (
        decode_token("'" + "\r\n  ".join(textwrap.wrap(encode_token(TOKEN), 30)) + "'\n") == TOKEN
    )


def test_every_token_that_is_cut_short_is_refused():
    text = encode_token(TOKEN)
    for length in range(len(text)):
        with pytest.raises(InputError):
            decode_token(text[:length])


@given(st.text())
def test_other_text_is_no_token(text):
    with pytest.raises(InputError):
        decode_token(f"gpufleet1_{text}")


def test_addresses():
    assert [split_address(address) for address in ("host:1", "[::1]:2", ":3")] == [
        ("host", 1),
        ("::1", 2),
        ("0.0.0.0", 3),
    ]
    for wrong in ("7440", "host", "host:99999", "http://host:1", "::1:2"):
        with pytest.raises(InputError):
            split_address(wrong)


def test_a_job_that_starts_does_not_change_the_digest():
    assert snapshot_digest(Snapshot()) == snapshot_digest(Snapshot(activity=[{"last_running": 1}]))
    assert snapshot_digest(Snapshot()) != snapshot_digest(Snapshot(driver={"library_version": "1"}))
