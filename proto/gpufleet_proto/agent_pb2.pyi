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

class PartialReportRequest(_message.Message):
    __slots__ = ("report", "environment_digests", "environments")
    REPORT_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_DIGESTS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    report: ReportRequest
    environment_digests: _containers.RepeatedScalarFieldContainer[bytes]
    environments: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, report: _Optional[_Union[ReportRequest, _Mapping]] = ..., environment_digests: _Optional[_Iterable[bytes]] = ..., environments: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ReportReply(_message.Message):
    __slots__ = ("sequence", "digest", "identity", "missing_digests")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    MISSING_DIGESTS_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    digest: bytes
    identity: EnrolReply
    missing_digests: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, sequence: _Optional[int] = ..., digest: _Optional[bytes] = ..., identity: _Optional[_Union[EnrolReply, _Mapping]] = ..., missing_digests: _Optional[_Iterable[bytes]] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("origin", "digest", "readings", "activity", "xid_events", "interval_seconds", "jobs", "counts_usage")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    READINGS_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    XID_EVENTS_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_USAGE_FIELD_NUMBER: _ClassVar[int]
    origin: Origin
    digest: bytes
    readings: _containers.RepeatedCompositeFieldContainer[_facts_pb2.GpuReading]
    activity: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Activity]
    xid_events: _containers.RepeatedCompositeFieldContainer[_facts_pb2.XidEvent]
    interval_seconds: float
    jobs: _containers.RepeatedCompositeFieldContainer[RunningJob]
    counts_usage: bool
    def __init__(self, origin: _Optional[_Union[Origin, _Mapping]] = ..., digest: _Optional[bytes] = ..., readings: _Optional[_Iterable[_Union[_facts_pb2.GpuReading, _Mapping]]] = ..., activity: _Optional[_Iterable[_Union[_facts_pb2.Activity, _Mapping]]] = ..., xid_events: _Optional[_Iterable[_Union[_facts_pb2.XidEvent, _Mapping]]] = ..., interval_seconds: _Optional[float] = ..., jobs: _Optional[_Iterable[_Union[RunningJob, _Mapping]]] = ..., counts_usage: bool = ...) -> None: ...

class RunningJob(_message.Message):
    __slots__ = ("process_id", "environment", "user", "frameworks", "age_seconds", "busy_seconds", "holds_gpu", "variables")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORKS_FIELD_NUMBER: _ClassVar[int]
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    HOLDS_GPU_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    process_id: int
    environment: str
    user: str
    frameworks: _containers.RepeatedScalarFieldContainer[str]
    age_seconds: float
    busy_seconds: float
    holds_gpu: bool
    variables: _containers.ScalarMap[str, str]
    def __init__(self, process_id: _Optional[int] = ..., environment: _Optional[str] = ..., user: _Optional[str] = ..., frameworks: _Optional[_Iterable[str]] = ..., age_seconds: _Optional[float] = ..., busy_seconds: _Optional[float] = ..., holds_gpu: bool = ..., variables: _Optional[_Mapping[str, str]] = ...) -> None: ...

class HeartbeatReply(_message.Message):
    __slots__ = ("report_wanted", "identity", "addresses", "takes_partial_reports")
    REPORT_WANTED_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    TAKES_PARTIAL_REPORTS_FIELD_NUMBER: _ClassVar[int]
    report_wanted: bool
    identity: EnrolReply
    addresses: _containers.RepeatedScalarFieldContainer[str]
    takes_partial_reports: bool
    def __init__(self, report_wanted: bool = ..., identity: _Optional[_Union[EnrolReply, _Mapping]] = ..., addresses: _Optional[_Iterable[str]] = ..., takes_partial_reports: bool = ...) -> None: ...

class UsageRecord(_message.Message):
    __slots__ = ("run", "day", "sums")
    class Sums(_message.Message):
        __slots__ = ("uuid", "user", "busy_seconds", "held_seconds", "free_seconds", "joules", "unmetered_seconds")
        UUID_FIELD_NUMBER: _ClassVar[int]
        USER_FIELD_NUMBER: _ClassVar[int]
        BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
        HELD_SECONDS_FIELD_NUMBER: _ClassVar[int]
        FREE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        JOULES_FIELD_NUMBER: _ClassVar[int]
        UNMETERED_SECONDS_FIELD_NUMBER: _ClassVar[int]
        uuid: str
        user: str
        busy_seconds: float
        held_seconds: float
        free_seconds: float
        joules: float
        unmetered_seconds: float
        def __init__(self, uuid: _Optional[str] = ..., user: _Optional[str] = ..., busy_seconds: _Optional[float] = ..., held_seconds: _Optional[float] = ..., free_seconds: _Optional[float] = ..., joules: _Optional[float] = ..., unmetered_seconds: _Optional[float] = ...) -> None: ...
    RUN_FIELD_NUMBER: _ClassVar[int]
    DAY_FIELD_NUMBER: _ClassVar[int]
    SUMS_FIELD_NUMBER: _ClassVar[int]
    run: str
    day: int
    sums: _containers.RepeatedCompositeFieldContainer[UsageRecord.Sums]
    def __init__(self, run: _Optional[str] = ..., day: _Optional[int] = ..., sums: _Optional[_Iterable[_Union[UsageRecord.Sums, _Mapping]]] = ...) -> None: ...

class CountUsageRequest(_message.Message):
    __slots__ = ("origin", "records", "receipt")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    origin: Origin
    records: _containers.RepeatedCompositeFieldContainer[UsageRecord]
    receipt: str
    def __init__(self, origin: _Optional[_Union[Origin, _Mapping]] = ..., records: _Optional[_Iterable[_Union[UsageRecord, _Mapping]]] = ..., receipt: _Optional[str] = ...) -> None: ...

class CountUsageReply(_message.Message):
    __slots__ = ("receipt", "all_wanted", "time")
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    ALL_WANTED_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    receipt: str
    all_wanted: bool
    time: float
    def __init__(self, receipt: _Optional[str] = ..., all_wanted: bool = ..., time: _Optional[float] = ...) -> None: ...

class SavedUsage(_message.Message):
    __slots__ = ("host_id", "records")
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    host_id: str
    records: _containers.RepeatedCompositeFieldContainer[UsageRecord]
    def __init__(self, host_id: _Optional[str] = ..., records: _Optional[_Iterable[_Union[UsageRecord, _Mapping]]] = ...) -> None: ...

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

class PingRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PingReply(_message.Message):
    __slots__ = ("time", "host", "last_seen", "heartbeat_seconds", "said_goodbye")
    TIME_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SAID_GOODBYE_FIELD_NUMBER: _ClassVar[int]
    time: float
    host: str
    last_seen: int
    heartbeat_seconds: float
    said_goodbye: bool
    def __init__(self, time: _Optional[float] = ..., host: _Optional[str] = ..., last_seen: _Optional[int] = ..., heartbeat_seconds: _Optional[float] = ..., said_goodbye: bool = ...) -> None: ...
