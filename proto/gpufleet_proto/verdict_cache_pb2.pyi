from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SerialisedVerdicts(_message.Message):
    __slots__ = ("verdicts",)
    VERDICTS_FIELD_NUMBER: _ClassVar[int]
    verdicts: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, verdicts: _Optional[_Iterable[bytes]] = ...) -> None: ...

class StoredHost(_message.Message):
    __slots__ = ("facts_digest", "bare", "on_gpus", "stacks")
    FACTS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    BARE_FIELD_NUMBER: _ClassVar[int]
    ON_GPUS_FIELD_NUMBER: _ClassVar[int]
    STACKS_FIELD_NUMBER: _ClassVar[int]
    facts_digest: bytes
    bare: StoredStack
    on_gpus: _containers.RepeatedScalarFieldContainer[bytes]
    stacks: _containers.RepeatedCompositeFieldContainer[StoredStack]
    def __init__(self, facts_digest: _Optional[bytes] = ..., bare: _Optional[_Union[StoredStack, _Mapping]] = ..., on_gpus: _Optional[_Iterable[bytes]] = ..., stacks: _Optional[_Iterable[_Union[StoredStack, _Mapping]]] = ...) -> None: ...

class StoredStack(_message.Message):
    __slots__ = ("key", "summaries", "digest", "path", "owner", "last_changed", "user", "name", "users")
    KEY_FIELD_NUMBER: _ClassVar[int]
    SUMMARIES_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    LAST_CHANGED_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    summaries: str
    digest: str
    path: str
    owner: str
    last_changed: int
    user: str
    name: str
    users: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, key: _Optional[bytes] = ..., summaries: _Optional[str] = ..., digest: _Optional[str] = ..., path: _Optional[str] = ..., owner: _Optional[str] = ..., last_changed: _Optional[int] = ..., user: _Optional[str] = ..., name: _Optional[str] = ..., users: _Optional[_Iterable[str]] = ...) -> None: ...
