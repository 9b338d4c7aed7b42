from gpufleet_proto import facts_pb2 as _facts_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Token(_message.Message):
    __slots__ = ("secret", "addresses", "ca_sha256", "role")
    SECRET_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    CA_SHA256_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    secret: str
    addresses: _containers.RepeatedScalarFieldContainer[str]
    ca_sha256: bytes
    role: str
    def __init__(self, secret: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ..., ca_sha256: _Optional[bytes] = ..., role: _Optional[str] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("boot_id", "hardware_id", "agent_version")
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    boot_id: str
    hardware_id: str
    agent_version: str
    def __init__(self, boot_id: _Optional[str] = ..., hardware_id: _Optional[str] = ..., agent_version: _Optional[str] = ...) -> None: ...

class EnrolRequest(_message.Message):
    __slots__ = ("origin", "host_name")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    HOST_NAME_FIELD_NUMBER: _ClassVar[int]
    origin: Origin
    host_name: str
    def __init__(self, origin: _Optional[_Union[Origin, _Mapping]] = ..., host_name: _Optional[str] = ...) -> None: ...

class EnrolReply(_message.Message):
    __slots__ = ("host_id", "credential")
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    CREDENTIAL_FIELD_NUMBER: _ClassVar[int]
    host_id: str
    credential: str
    def __init__(self, host_id: _Optional[str] = ..., credential: _Optional[str] = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ("origin", "sequence", "snapshot", "digest", "age_seconds", "transactions")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    origin: Origin
    sequence: int
    snapshot: _facts_pb2.Snapshot
    digest: bytes
    age_seconds: float
    transactions: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Transaction]
    def __init__(self, origin: _Optional[_Union[Origin, _Mapping]] = ..., sequence: _Optional[int] = ..., snapshot: _Optional[_Union[_facts_pb2.Snapshot, _Mapping]] = ..., digest: _Optional[bytes] = ..., age_seconds: _Optional[float] = ..., transactions: _Optional[_Iterable[_Union[_facts_pb2.Transaction, _Mapping]]] = ...) -> None: ...

class ReportReply(_message.Message):
    __slots__ = ("sequence", "digest", "identity")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    digest: bytes
    identity: EnrolReply
    def __init__(self, sequence: _Optional[int] = ..., digest: _Optional[bytes] = ..., identity: _Optional[_Union[EnrolReply, _Mapping]] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("origin", "digest", "readings", "activity", "xid_events", "interval_seconds")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    READINGS_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    XID_EVENTS_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    origin: Origin
    digest: bytes
    readings: _containers.RepeatedCompositeFieldContainer[_facts_pb2.GpuReading]
    activity: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Activity]
    xid_events: _containers.RepeatedCompositeFieldContainer[_facts_pb2.XidEvent]
    interval_seconds: float
    def __init__(self, origin: _Optional[_Union[Origin, _Mapping]] = ..., digest: _Optional[bytes] = ..., readings: _Optional[_Iterable[_Union[_facts_pb2.GpuReading, _Mapping]]] = ..., activity: _Optional[_Iterable[_Union[_facts_pb2.Activity, _Mapping]]] = ..., xid_events: _Optional[_Iterable[_Union[_facts_pb2.XidEvent, _Mapping]]] = ..., interval_seconds: _Optional[float] = ...) -> None: ...

class HeartbeatReply(_message.Message):
    __slots__ = ("report_wanted", "identity", "addresses")
    REPORT_WANTED_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    report_wanted: bool
    identity: EnrolReply
    addresses: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, report_wanted: bool = ..., identity: _Optional[_Union[EnrolReply, _Mapping]] = ..., addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class GoodbyeRequest(_message.Message):
    __slots__ = ("origin", "reason")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    origin: Origin
    reason: str
    def __init__(self, origin: _Optional[_Union[Origin, _Mapping]] = ..., reason: _Optional[str] = ...) -> None: ...

class GoodbyeReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
