"""The agent's enrolment: its credential, the server's addresses, and its used join tokens."""

import contextlib
import logging
from collections.abc import Callable, Iterable

from gpufleet_agent.daemon.state import State
from gpufleet_common.connection import RefusedError
from gpufleet_common.private_files import write_private
from gpufleet_proto.agent_pb2 import EnrolReply, Token
from gpufleet_proto.digest import digest
from gpufleet_proto.errors import InputError
from gpufleet_proto.scan_pb2 import Identity
from gpufleet_proto.tokens import decode_token, encode_token, split_address

MAX_ADDRESSES = 16
_MAX_JOIN_TOKENS = 64

log = logging.getLogger(__name__)


class Enrolment:
    def __init__(self, state: State, join: Token | None) -> None:
        if join and join.role != "join":
            raise RefusedError(
                f"That token's role is {join.role}. To join, use one from `gpufleet token create`."
            )
        stored = decode_token(state.identity.token) if state.identity.token else None
        if join and stored and join.ca_sha256 != stored.ca_sha256:
            stored = None
        initial = stored or join
        if not initial:
            raise InputError(
                f"This agent has not joined a server (in {state.folder}). Give it a token from "
                "`gpufleet token create`: gpufleet agent --join-file - asks for one."
            )
        self._state, self._host_id = state, state.identity.host_id
        self._failed_to_save = False
        self.join, self.has_joined = join, bool(stored)
        # Updated in place, because the connection holds it too.
        self.token = Token()
        self.token.CopyFrom(initial)
        if join:
            # Joining again is harmless, and is one way to learn a server's new address.
            self._put_first(
                [address for address in join.addresses if address not in initial.addresses]
            )
        self._spent_file = state.folder / "join-tokens"
        self._join_digest = digest(Token(secret=join.secret)).hex() if join else "none"
        try:
            self._spent = self._spent_file.read_text("ascii").split()
        except (OSError, ValueError):
            self._spent = []

    @property
    def has_a_fresh_join_token(self) -> bool:
        """Whether the join token is new since the server last accepted this agent.

        False if there is no record, as after an earlier release, so that an admin's decision
        stands.
        """
        return bool(self.join and self._spent and self._join_digest not in self._spent)

    def enrol(self, ask_server: Callable[[], EnrolReply]) -> None:
        """Join as a new host. The identity must be stored, or each start would add a host."""
        assert self.join
        try:
            self._state.check_room_for_identity()
            identity = ask_server()
            self._host_id, self.has_joined = identity.host_id, True
            self._put_first(self._shuffled(self.join.addresses))
            self.token.secret, self.token.role = identity.credential, "agent"
            self._state.save_identity(self._identity())
        except OSError as error:
            raise InputError(
                f"Cannot store this host's identity in {self._state.folder}: {error.strerror}. "
                "Make room there, or choose another --state-dir."
            ) from None
        self.save()

    def become(self, identity: EnrolReply) -> None:
        self._host_id, self.token.secret = identity.host_id, identity.credential
        self.token.role = "agent"
        self.save()

    def follow(self, addresses: Iterable[str], in_use: str) -> None:
        """Put the server's advertised addresses first. Keep the rest, which it may not know of."""
        usable = []
        for address in addresses:
            with contextlib.suppress(InputError):
                split_address(address)
                usable.append(address)
        if usable:
            self._put_first([*self._shuffled(usable)[: MAX_ADDRESSES // 2], in_use])

    def save(self) -> None:
        """Store the identity once the server has accepted it. A full disk must not stop reports."""
        identity = self._identity()
        try:
            if identity != self._state.identity:
                self._state.save_identity(identity)
            self.spend_join_token()
            self._failed_to_save = False
        except OSError as error:
            if not self._failed_to_save:
                log.warning("Cannot write to %s: %s", self._state.folder, error.strerror)
            self._failed_to_save = True

    def spend_join_token(self) -> None:
        if self._join_digest not in self._spent:
            joins = [*self._spent[:1], *self._spent[1:][-_MAX_JOIN_TOKENS:], self._join_digest]
            write_private(self._spent_file, "\n".join(joins).encode())
            self._spent = joins

    def _identity(self) -> Identity:
        return Identity(host_id=self._host_id, token=encode_token(self.token))

    def _shuffled(self, addresses: Iterable[str]) -> list[str]:
        """Sort addresses in an order fixed for each host, to spread a fleet over its servers."""
        return sorted(addresses, key=lambda a: digest(Identity(host_id=self._host_id, token=a)))

    def _put_first(self, addresses: list[str]) -> None:
        merged = list(dict.fromkeys([*addresses, *self.token.addresses]))
        self.token.addresses[:] = merged[:MAX_ADDRESSES]
