"""A token as one word that can be pasted, and the addresses in it."""

import base64
import binascii
import re

from google.protobuf.message import DecodeError

from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.errors import InputError

# The name in the server's certificate. Trust rests on the pinned CA, so no address need be in it.
SERVER_NAME = "gpufleet-server"
MAX_MESSAGE_BYTES = 16 << 20
# The longest that an agent waits before it tries a server again.
MAX_BACK_OFF_SECONDS = 60.0
JOIN_LIFETIME_SECONDS = 30 * 86400

_PREFIX = "gpufleet1_"


def encode_token(token: Token) -> str:
    return _PREFIX + base64.urlsafe_b64encode(token.SerializeToString()).decode().rstrip("=")


def is_token(text: str) -> bool:
    """Return True if the text looks like a token, even a damaged one, so errors do not echo it."""
    return bool(re.search(_PREFIX + r"[\w-]{40}", text))


def decode_token(text: str) -> Token:
    """Parse a token, ignoring white space inside it, because mail and chat wrap long words."""
    word = re.sub(r"[\s\ufeff]", "", text).strip("'\"")
    try:
        token = Token.FromString(base64.urlsafe_b64decode(word.removeprefix(_PREFIX) + "=="))
    except (binascii.Error, DecodeError, ValueError):
        token = Token()
    complete = token.secret.isalnum() and token.secret.isascii() and token.role and token.addresses
    if not (word.startswith(_PREFIX) and complete and len(token.ca_sha256) == 32):
        raise InputError(
            "That is not a gpufleet token, or only part of one. "
            "Copy all that `gpufleet token create` prints."
        )
    return token


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port. An empty host, as in ":7440", means every interface."""
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([A-Za-z0-9_.-]*)):([0-9]{1,5})", address.strip())
    if not match or int(match[3]) > 65535:
        raise InputError(f"'{address}' is not an address. Write HOST:PORT, such as 127.0.0.1:7440.")
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
