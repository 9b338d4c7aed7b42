from gpufleet_proto import facts_pb2 as _facts_pb2
from gpufleet_proto import verdicts_pb2 as _verdicts_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BatchRequest(_message.Message):
    __slots__ = ("method", "request")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    method: str
    request: bytes
    def __init__(self, method: _Optional[str] = ..., request: _Optional[bytes] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("replies",)
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    replies: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, replies: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Selection(_message.Message):
    __slots__ = ("hosts", "groups", "owners", "statuses", "gpus", "versions", "presences")
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    OWNERS_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    PRESENCES_FIELD_NUMBER: _ClassVar[int]
    hosts: _containers.RepeatedScalarFieldContainer[str]
    groups: _containers.RepeatedScalarFieldContainer[str]
    owners: _containers.RepeatedScalarFieldContainer[str]
    statuses: _containers.RepeatedScalarFieldContainer[str]
    gpus: _containers.RepeatedScalarFieldContainer[str]
    versions: _containers.RepeatedScalarFieldContainer[str]
    presences: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, hosts: _Optional[_Iterable[str]] = ..., groups: _Optional[_Iterable[str]] = ..., owners: _Optional[_Iterable[str]] = ..., statuses: _Optional[_Iterable[str]] = ..., gpus: _Optional[_Iterable[str]] = ..., versions: _Optional[_Iterable[str]] = ..., presences: _Optional[_Iterable[str]] = ...) -> None: ...

class ProgressRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ProgressReply(_message.Message):
    __slots__ = ("text", "steps")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    text: str
    steps: int
    def __init__(self, text: _Optional[str] = ..., steps: _Optional[int] = ...) -> None: ...

class HostSummary(_message.Message):
    __slots__ = ("id", "name", "status", "presence", "last_seen", "groups", "system", "gpus", "driver_version", "driver", "toolkits", "environments", "not_scanned", "readings", "next_boot", "agent_version", "faults", "driver_support")
    class EnvironmentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    DRIVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    DRIVER_FIELD_NUMBER: _ClassVar[int]
    TOOLKITS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    NOT_SCANNED_FIELD_NUMBER: _ClassVar[int]
    READINGS_FIELD_NUMBER: _ClassVar[int]
    NEXT_BOOT_FIELD_NUMBER: _ClassVar[int]
    AGENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    DRIVER_SUPPORT_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    status: str
    presence: str
    last_seen: int
    groups: _containers.RepeatedScalarFieldContainer[str]
    system: _facts_pb2.Host
    gpus: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Gpu]
    driver_version: str
    driver: _facts_pb2.Driver
    toolkits: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Toolkit]
    environments: _containers.ScalarMap[str, int]
    not_scanned: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Gap]
    readings: _containers.RepeatedCompositeFieldContainer[_facts_pb2.GpuReading]
    next_boot: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Finding]
    agent_version: str
    faults: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Finding]
    driver_support: DriverSupport
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., status: _Optional[str] = ..., presence: _Optional[str] = ..., last_seen: _Optional[int] = ..., groups: _Optional[_Iterable[str]] = ..., system: _Optional[_Union[_facts_pb2.Host, _Mapping]] = ..., gpus: _Optional[_Iterable[_Union[_facts_pb2.Gpu, _Mapping]]] = ..., driver_version: _Optional[str] = ..., driver: _Optional[_Union[_facts_pb2.Driver, _Mapping]] = ..., toolkits: _Optional[_Iterable[_Union[_facts_pb2.Toolkit, _Mapping]]] = ..., environments: _Optional[_Mapping[str, int]] = ..., not_scanned: _Optional[_Iterable[_Union[_facts_pb2.Gap, _Mapping]]] = ..., readings: _Optional[_Iterable[_Union[_facts_pb2.GpuReading, _Mapping]]] = ..., next_boot: _Optional[_Iterable[_Union[_verdicts_pb2.Finding, _Mapping]]] = ..., agent_version: _Optional[str] = ..., faults: _Optional[_Iterable[_Union[_verdicts_pb2.Finding, _Mapping]]] = ..., driver_support: _Optional[_Union[DriverSupport, _Mapping]] = ...) -> None: ...

class Alert(_message.Message):
    __slots__ = ("id", "kind", "state", "host", "changes", "verdicts", "summary", "host_id", "groups", "started", "ended", "resolution", "transactions", "rollback", "findings", "silenced", "simulated", "users", "verdicts_left_out", "changes_left_out", "process_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    VERDICTS_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    RESOLUTION_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    ROLLBACK_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    SILENCED_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    VERDICTS_LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    CHANGES_LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: str
    state: str
    host: str
    changes: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Change]
    verdicts: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Verdict]
    summary: str
    host_id: str
    groups: _containers.RepeatedScalarFieldContainer[str]
    started: int
    ended: int
    resolution: str
    transactions: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Transaction]
    rollback: _containers.RepeatedScalarFieldContainer[str]
    findings: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Finding]
    silenced: bool
    simulated: bool
    users: _containers.RepeatedScalarFieldContainer[str]
    verdicts_left_out: int
    changes_left_out: int
    process_id: int
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[str] = ..., state: _Optional[str] = ..., host: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[_verdicts_pb2.Change, _Mapping]]] = ..., verdicts: _Optional[_Iterable[_Union[_verdicts_pb2.Verdict, _Mapping]]] = ..., summary: _Optional[str] = ..., host_id: _Optional[str] = ..., groups: _Optional[_Iterable[str]] = ..., started: _Optional[int] = ..., ended: _Optional[int] = ..., resolution: _Optional[str] = ..., transactions: _Optional[_Iterable[_Union[_facts_pb2.Transaction, _Mapping]]] = ..., rollback: _Optional[_Iterable[str]] = ..., findings: _Optional[_Iterable[_Union[_verdicts_pb2.Finding, _Mapping]]] = ..., silenced: bool = ..., simulated: bool = ..., users: _Optional[_Iterable[str]] = ..., verdicts_left_out: _Optional[int] = ..., changes_left_out: _Optional[int] = ..., process_id: _Optional[int] = ...) -> None: ...

class ListAlertsRequest(_message.Message):
    __slots__ = ("selection", "ended_since")
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    ENDED_SINCE_FIELD_NUMBER: _ClassVar[int]
    selection: Selection
    ended_since: int
    def __init__(self, selection: _Optional[_Union[Selection, _Mapping]] = ..., ended_since: _Optional[int] = ...) -> None: ...

class AcceptAlertRequest(_message.Message):
    __slots__ = ("id", "environments")
    ID_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    environments: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., environments: _Optional[_Iterable[str]] = ...) -> None: ...

class HistoryRequest(_message.Message):
    __slots__ = ("selection", "since", "limit")
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    selection: Selection
    since: int
    limit: int
    def __init__(self, selection: _Optional[_Union[Selection, _Mapping]] = ..., since: _Optional[int] = ..., limit: _Optional[int] = ...) -> None: ...

class HistoryEntry(_message.Message):
    __slots__ = ("host", "time", "is_first_report", "changes", "verdicts", "transactions")
    HOST_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    IS_FIRST_REPORT_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    VERDICTS_FIELD_NUMBER: _ClassVar[int]
    TRANSACTIONS_FIELD_NUMBER: _ClassVar[int]
    host: str
    time: int
    is_first_report: bool
    changes: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Change]
    verdicts: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Verdict]
    transactions: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Transaction]
    def __init__(self, host: _Optional[str] = ..., time: _Optional[int] = ..., is_first_report: bool = ..., changes: _Optional[_Iterable[_Union[_verdicts_pb2.Change, _Mapping]]] = ..., verdicts: _Optional[_Iterable[_Union[_verdicts_pb2.Verdict, _Mapping]]] = ..., transactions: _Optional[_Iterable[_Union[_facts_pb2.Transaction, _Mapping]]] = ...) -> None: ...

class CompareRequest(_message.Message):
    __slots__ = ("one", "other")
    class Side(_message.Message):
        __slots__ = ("host", "time")
        HOST_FIELD_NUMBER: _ClassVar[int]
        TIME_FIELD_NUMBER: _ClassVar[int]
        host: str
        time: int
        def __init__(self, host: _Optional[str] = ..., time: _Optional[int] = ...) -> None: ...
    ONE_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    one: CompareRequest.Side
    other: CompareRequest.Side
    def __init__(self, one: _Optional[_Union[CompareRequest.Side, _Mapping]] = ..., other: _Optional[_Union[CompareRequest.Side, _Mapping]] = ...) -> None: ...

class Comparison(_message.Message):
    __slots__ = ("changes", "verdicts")
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    VERDICTS_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Change]
    verdicts: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Verdict]
    def __init__(self, changes: _Optional[_Iterable[_Union[_verdicts_pb2.Change, _Mapping]]] = ..., verdicts: _Optional[_Iterable[_Union[_verdicts_pb2.Verdict, _Mapping]]] = ...) -> None: ...

class Edit(_message.Message):
    __slots__ = ("driver", "remove_cuda", "cuda", "remove_cudnn", "cudnn", "gpu", "packages", "environments", "conda_packages", "constraints", "module", "remove_module", "default_module")
    DRIVER_FIELD_NUMBER: _ClassVar[int]
    REMOVE_CUDA_FIELD_NUMBER: _ClassVar[int]
    CUDA_FIELD_NUMBER: _ClassVar[int]
    REMOVE_CUDNN_FIELD_NUMBER: _ClassVar[int]
    CUDNN_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    CONDA_PACKAGES_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINTS_FIELD_NUMBER: _ClassVar[int]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    REMOVE_MODULE_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_MODULE_FIELD_NUMBER: _ClassVar[int]
    driver: str
    remove_cuda: str
    cuda: str
    remove_cudnn: str
    cudnn: str
    gpu: str
    packages: _containers.RepeatedScalarFieldContainer[str]
    environments: _containers.RepeatedScalarFieldContainer[str]
    conda_packages: _containers.RepeatedScalarFieldContainer[str]
    constraints: _containers.RepeatedScalarFieldContainer[str]
    module: str
    remove_module: str
    default_module: str
    def __init__(self, driver: _Optional[str] = ..., remove_cuda: _Optional[str] = ..., cuda: _Optional[str] = ..., remove_cudnn: _Optional[str] = ..., cudnn: _Optional[str] = ..., gpu: _Optional[str] = ..., packages: _Optional[_Iterable[str]] = ..., environments: _Optional[_Iterable[str]] = ..., conda_packages: _Optional[_Iterable[str]] = ..., constraints: _Optional[_Iterable[str]] = ..., module: _Optional[str] = ..., remove_module: _Optional[str] = ..., default_module: _Optional[str] = ...) -> None: ...

class PlanRequest(_message.Message):
    __slots__ = ("selection", "edit", "brief", "limit", "safe_drivers", "with_summary", "with_rollout", "max_fixes")
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    EDIT_FIELD_NUMBER: _ClassVar[int]
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SAFE_DRIVERS_FIELD_NUMBER: _ClassVar[int]
    WITH_SUMMARY_FIELD_NUMBER: _ClassVar[int]
    WITH_ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    MAX_FIXES_FIELD_NUMBER: _ClassVar[int]
    selection: Selection
    edit: Edit
    brief: bool
    limit: int
    safe_drivers: bool
    with_summary: bool
    with_rollout: bool
    max_fixes: int
    def __init__(self, selection: _Optional[_Union[Selection, _Mapping]] = ..., edit: _Optional[_Union[Edit, _Mapping]] = ..., brief: bool = ..., limit: _Optional[int] = ..., safe_drivers: bool = ..., with_summary: bool = ..., with_rollout: bool = ..., max_fixes: _Optional[int] = ...) -> None: ...

class HostPlan(_message.Message):
    __slots__ = ("host", "verdicts", "driver_version", "safe_branches", "applies", "unlisted", "summary", "not_judged", "rollout")
    HOST_FIELD_NUMBER: _ClassVar[int]
    VERDICTS_FIELD_NUMBER: _ClassVar[int]
    DRIVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    SAFE_BRANCHES_FIELD_NUMBER: _ClassVar[int]
    APPLIES_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    NOT_JUDGED_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    host: str
    verdicts: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Verdict]
    driver_version: str
    safe_branches: _containers.RepeatedScalarFieldContainer[int]
    applies: bool
    unlisted: Unlisted
    summary: PlanSummary
    not_judged: _containers.RepeatedScalarFieldContainer[str]
    rollout: Rollout
    def __init__(self, host: _Optional[str] = ..., verdicts: _Optional[_Iterable[_Union[_verdicts_pb2.Verdict, _Mapping]]] = ..., driver_version: _Optional[str] = ..., safe_branches: _Optional[_Iterable[int]] = ..., applies: bool = ..., unlisted: _Optional[_Union[Unlisted, _Mapping]] = ..., summary: _Optional[_Union[PlanSummary, _Mapping]] = ..., not_judged: _Optional[_Iterable[str]] = ..., rollout: _Optional[_Union[Rollout, _Mapping]] = ...) -> None: ...

class PlanSummary(_message.Message):
    __slots__ = ("assumed", "hosts", "applies", "counts", "packages_not_judged", "doubts")
    class Count(_message.Message):
        __slots__ = ("outcome", "environments", "environments_by_owner", "hosts", "hosts_alone", "reasons")
        class EnvironmentsByOwnerEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        OUTCOME_FIELD_NUMBER: _ClassVar[int]
        ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
        ENVIRONMENTS_BY_OWNER_FIELD_NUMBER: _ClassVar[int]
        HOSTS_FIELD_NUMBER: _ClassVar[int]
        HOSTS_ALONE_FIELD_NUMBER: _ClassVar[int]
        REASONS_FIELD_NUMBER: _ClassVar[int]
        outcome: str
        environments: int
        environments_by_owner: _containers.ScalarMap[str, int]
        hosts: int
        hosts_alone: int
        reasons: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, outcome: _Optional[str] = ..., environments: _Optional[int] = ..., environments_by_owner: _Optional[_Mapping[str, int]] = ..., hosts: _Optional[int] = ..., hosts_alone: _Optional[int] = ..., reasons: _Optional[_Iterable[str]] = ...) -> None: ...
    ASSUMED_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    APPLIES_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_NOT_JUDGED_FIELD_NUMBER: _ClassVar[int]
    DOUBTS_FIELD_NUMBER: _ClassVar[int]
    assumed: _containers.RepeatedScalarFieldContainer[str]
    hosts: int
    applies: bool
    counts: _containers.RepeatedCompositeFieldContainer[PlanSummary.Count]
    packages_not_judged: _containers.RepeatedScalarFieldContainer[str]
    doubts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, assumed: _Optional[_Iterable[str]] = ..., hosts: _Optional[int] = ..., applies: bool = ..., counts: _Optional[_Iterable[_Union[PlanSummary.Count, _Mapping]]] = ..., packages_not_judged: _Optional[_Iterable[str]] = ..., doubts: _Optional[_Iterable[str]] = ...) -> None: ...

class Unlisted(_message.Message):
    __slots__ = ("tallies", "hosts")
    class Tally(_message.Message):
        __slots__ = ("environments_by_owner", "hosts_with_no_environment")
        class EnvironmentsByOwnerEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        ENVIRONMENTS_BY_OWNER_FIELD_NUMBER: _ClassVar[int]
        HOSTS_WITH_NO_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
        environments_by_owner: _containers.ScalarMap[str, int]
        hosts_with_no_environment: int
        def __init__(self, environments_by_owner: _Optional[_Mapping[str, int]] = ..., hosts_with_no_environment: _Optional[int] = ...) -> None: ...
    class TalliesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Unlisted.Tally
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Unlisted.Tally, _Mapping]] = ...) -> None: ...
    TALLIES_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    tallies: _containers.MessageMap[str, Unlisted.Tally]
    hosts: int
    def __init__(self, tallies: _Optional[_Mapping[str, Unlisted.Tally]] = ..., hosts: _Optional[int] = ...) -> None: ...

class Silence(_message.Message):
    __slots__ = ("id", "host", "group", "kind", "owner", "environment", "reason", "started", "ends", "scheduled", "hosts")
    ID_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    SCHEDULED_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    host: str
    group: str
    kind: str
    owner: str
    environment: str
    reason: str
    started: int
    ends: int
    scheduled: bool
    hosts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., host: _Optional[str] = ..., group: _Optional[str] = ..., kind: _Optional[str] = ..., owner: _Optional[str] = ..., environment: _Optional[str] = ..., reason: _Optional[str] = ..., started: _Optional[int] = ..., ends: _Optional[int] = ..., scheduled: bool = ..., hosts: _Optional[_Iterable[str]] = ...) -> None: ...

class ListSilencesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ("selection", "all")
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    selection: Selection
    all: bool
    def __init__(self, selection: _Optional[_Union[Selection, _Mapping]] = ..., all: bool = ...) -> None: ...

class StatusReply(_message.Message):
    __slots__ = ("items", "hosts_by_kind", "items_left_out", "hosts", "silenced_alerts", "catalogue_date")
    class HostsByKindEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    HOSTS_BY_KIND_FIELD_NUMBER: _ClassVar[int]
    ITEMS_LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    SILENCED_ALERTS_FIELD_NUMBER: _ClassVar[int]
    CATALOGUE_DATE_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[StatusItem]
    hosts_by_kind: _containers.ScalarMap[str, int]
    items_left_out: int
    hosts: int
    silenced_alerts: int
    catalogue_date: str
    def __init__(self, items: _Optional[_Iterable[_Union[StatusItem, _Mapping]]] = ..., hosts_by_kind: _Optional[_Mapping[str, int]] = ..., items_left_out: _Optional[int] = ..., hosts: _Optional[int] = ..., silenced_alerts: _Optional[int] = ..., catalogue_date: _Optional[str] = ...) -> None: ...

class StatusItem(_message.Message):
    __slots__ = ("kind", "hosts", "host_count", "summary", "next_step")
    KIND_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    HOST_COUNT_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    NEXT_STEP_FIELD_NUMBER: _ClassVar[int]
    kind: str
    hosts: _containers.RepeatedScalarFieldContainer[str]
    host_count: int
    summary: str
    next_step: str
    def __init__(self, kind: _Optional[str] = ..., hosts: _Optional[_Iterable[str]] = ..., host_count: _Optional[int] = ..., summary: _Optional[str] = ..., next_step: _Optional[str] = ...) -> None: ...

class DriverSupport(_message.Message):
    __slots__ = ("state", "summary", "fixed_in", "catalogue_date")
    STATE_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    FIXED_IN_FIELD_NUMBER: _ClassVar[int]
    CATALOGUE_DATE_FIELD_NUMBER: _ClassVar[int]
    state: str
    summary: str
    fixed_in: str
    catalogue_date: str
    def __init__(self, state: _Optional[str] = ..., summary: _Optional[str] = ..., fixed_in: _Optional[str] = ..., catalogue_date: _Optional[str] = ...) -> None: ...

class Rollout(_message.Message):
    __slots__ = ("safe_now", "safe_once_idle", "safe_after_fixes", "never", "not_judged", "already_installed", "driver", "support")
    SAFE_NOW_FIELD_NUMBER: _ClassVar[int]
    SAFE_ONCE_IDLE_FIELD_NUMBER: _ClassVar[int]
    SAFE_AFTER_FIXES_FIELD_NUMBER: _ClassVar[int]
    NEVER_FIELD_NUMBER: _ClassVar[int]
    NOT_JUDGED_FIELD_NUMBER: _ClassVar[int]
    ALREADY_INSTALLED_FIELD_NUMBER: _ClassVar[int]
    DRIVER_FIELD_NUMBER: _ClassVar[int]
    SUPPORT_FIELD_NUMBER: _ClassVar[int]
    safe_now: _containers.RepeatedCompositeFieldContainer[RolloutHost]
    safe_once_idle: _containers.RepeatedCompositeFieldContainer[RolloutHost]
    safe_after_fixes: _containers.RepeatedCompositeFieldContainer[RolloutHost]
    never: _containers.RepeatedCompositeFieldContainer[RolloutHost]
    not_judged: _containers.RepeatedCompositeFieldContainer[RolloutHost]
    already_installed: _containers.RepeatedCompositeFieldContainer[RolloutHost]
    driver: str
    support: DriverSupport
    def __init__(self, safe_now: _Optional[_Iterable[_Union[RolloutHost, _Mapping]]] = ..., safe_once_idle: _Optional[_Iterable[_Union[RolloutHost, _Mapping]]] = ..., safe_after_fixes: _Optional[_Iterable[_Union[RolloutHost, _Mapping]]] = ..., never: _Optional[_Iterable[_Union[RolloutHost, _Mapping]]] = ..., not_judged: _Optional[_Iterable[_Union[RolloutHost, _Mapping]]] = ..., already_installed: _Optional[_Iterable[_Union[RolloutHost, _Mapping]]] = ..., driver: _Optional[str] = ..., support: _Optional[_Union[DriverSupport, _Mapping]] = ...) -> None: ...

class RolloutHost(_message.Message):
    __slots__ = ("host", "host_id", "hostname", "os", "driver_version", "reasons", "fixes", "is_downgrade", "fixes_left_out")
    HOST_FIELD_NUMBER: _ClassVar[int]
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    HOSTNAME_FIELD_NUMBER: _ClassVar[int]
    OS_FIELD_NUMBER: _ClassVar[int]
    DRIVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    FIXES_FIELD_NUMBER: _ClassVar[int]
    IS_DOWNGRADE_FIELD_NUMBER: _ClassVar[int]
    FIXES_LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    host: str
    host_id: str
    hostname: str
    os: str
    driver_version: str
    reasons: _containers.RepeatedScalarFieldContainer[str]
    fixes: _containers.RepeatedCompositeFieldContainer[RolloutFix]
    is_downgrade: bool
    fixes_left_out: int
    def __init__(self, host: _Optional[str] = ..., host_id: _Optional[str] = ..., hostname: _Optional[str] = ..., os: _Optional[str] = ..., driver_version: _Optional[str] = ..., reasons: _Optional[_Iterable[str]] = ..., fixes: _Optional[_Iterable[_Union[RolloutFix, _Mapping]]] = ..., is_downgrade: bool = ..., fixes_left_out: _Optional[int] = ...) -> None: ...

class RolloutFix(_message.Message):
    __slots__ = ("environment", "owner", "problem", "advice", "commands", "users")
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    environment: str
    owner: str
    problem: str
    advice: str
    commands: _containers.RepeatedScalarFieldContainer[str]
    users: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, environment: _Optional[str] = ..., owner: _Optional[str] = ..., problem: _Optional[str] = ..., advice: _Optional[str] = ..., commands: _Optional[_Iterable[str]] = ..., users: _Optional[_Iterable[str]] = ...) -> None: ...

class AnnounceRequest(_message.Message):
    __slots__ = ("selection", "edit", "starts", "utc_offset_seconds", "notify", "silence_seconds", "digest")
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    EDIT_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    UTC_OFFSET_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOTIFY_FIELD_NUMBER: _ClassVar[int]
    SILENCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    selection: Selection
    edit: Edit
    starts: int
    utc_offset_seconds: int
    notify: bool
    silence_seconds: int
    digest: str
    def __init__(self, selection: _Optional[_Union[Selection, _Mapping]] = ..., edit: _Optional[_Union[Edit, _Mapping]] = ..., starts: _Optional[int] = ..., utc_offset_seconds: _Optional[int] = ..., notify: bool = ..., silence_seconds: _Optional[int] = ..., digest: _Optional[str] = ...) -> None: ...

class Announcement(_message.Message):
    __slots__ = ("notices", "silence", "digest", "done")
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    SILENCE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    notices: _containers.RepeatedCompositeFieldContainer[Notice]
    silence: Silence
    digest: str
    done: bool
    def __init__(self, notices: _Optional[_Iterable[_Union[Notice, _Mapping]]] = ..., silence: _Optional[_Union[Silence, _Mapping]] = ..., digest: _Optional[str] = ..., done: bool = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("owner", "subject", "text", "state")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    owner: str
    subject: str
    text: str
    state: str
    def __init__(self, owner: _Optional[str] = ..., subject: _Optional[str] = ..., text: _Optional[str] = ..., state: _Optional[str] = ...) -> None: ...

class EndSilenceRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class TestChannelsRequest(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class ChannelTest(_message.Message):
    __slots__ = ("name", "error")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    name: str
    error: str
    def __init__(self, name: _Optional[str] = ..., error: _Optional[str] = ...) -> None: ...

class FindRequest(_message.Message):
    __slots__ = ("selection", "packages", "python", "free_bytes", "count", "limit", "conda_packages", "constraints")
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CONDA_PACKAGES_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINTS_FIELD_NUMBER: _ClassVar[int]
    selection: Selection
    packages: _containers.RepeatedScalarFieldContainer[str]
    python: str
    free_bytes: int
    count: int
    limit: int
    conda_packages: _containers.RepeatedScalarFieldContainer[str]
    constraints: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, selection: _Optional[_Union[Selection, _Mapping]] = ..., packages: _Optional[_Iterable[str]] = ..., python: _Optional[str] = ..., free_bytes: _Optional[int] = ..., count: _Optional[int] = ..., limit: _Optional[int] = ..., conda_packages: _Optional[_Iterable[str]] = ..., constraints: _Optional[_Iterable[str]] = ...) -> None: ...

class FindReply(_message.Message):
    __slots__ = ("gpus", "total", "left_out", "judged", "example", "not_judged", "assumed", "doubts", "most_memory_bytes")
    class LeftOutEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    GPUS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    JUDGED_FIELD_NUMBER: _ClassVar[int]
    EXAMPLE_FIELD_NUMBER: _ClassVar[int]
    NOT_JUDGED_FIELD_NUMBER: _ClassVar[int]
    ASSUMED_FIELD_NUMBER: _ClassVar[int]
    DOUBTS_FIELD_NUMBER: _ClassVar[int]
    MOST_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    gpus: _containers.RepeatedCompositeFieldContainer[Vacancy]
    total: int
    left_out: _containers.ScalarMap[str, int]
    judged: _containers.RepeatedScalarFieldContainer[str]
    example: _verdicts_pb2.Verdict
    not_judged: _containers.RepeatedScalarFieldContainer[str]
    assumed: _containers.RepeatedScalarFieldContainer[str]
    doubts: _containers.RepeatedScalarFieldContainer[str]
    most_memory_bytes: int
    def __init__(self, gpus: _Optional[_Iterable[_Union[Vacancy, _Mapping]]] = ..., total: _Optional[int] = ..., left_out: _Optional[_Mapping[str, int]] = ..., judged: _Optional[_Iterable[str]] = ..., example: _Optional[_Union[_verdicts_pb2.Verdict, _Mapping]] = ..., not_judged: _Optional[_Iterable[str]] = ..., assumed: _Optional[_Iterable[str]] = ..., doubts: _Optional[_Iterable[str]] = ..., most_memory_bytes: _Optional[int] = ...) -> None: ...

class Vacancy(_message.Message):
    __slots__ = ("host", "gpu", "uuid", "compute_capability", "driver_version", "free_bytes", "memory_bytes", "asleep", "status", "findings")
    HOST_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_CAPABILITY_FIELD_NUMBER: _ClassVar[int]
    DRIVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    ASLEEP_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    host: str
    gpu: str
    uuid: str
    compute_capability: str
    driver_version: str
    free_bytes: int
    memory_bytes: int
    asleep: bool
    status: str
    findings: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Finding]
    def __init__(self, host: _Optional[str] = ..., gpu: _Optional[str] = ..., uuid: _Optional[str] = ..., compute_capability: _Optional[str] = ..., driver_version: _Optional[str] = ..., free_bytes: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., asleep: bool = ..., status: _Optional[str] = ..., findings: _Optional[_Iterable[_Union[_verdicts_pb2.Finding, _Mapping]]] = ...) -> None: ...

class UsageRequest(_message.Message):
    __slots__ = ("selection", "by", "since", "until", "month", "with_timeline")
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    MONTH_FIELD_NUMBER: _ClassVar[int]
    WITH_TIMELINE_FIELD_NUMBER: _ClassVar[int]
    selection: Selection
    by: str
    since: str
    until: str
    month: str
    with_timeline: bool
    def __init__(self, selection: _Optional[_Union[Selection, _Mapping]] = ..., by: _Optional[str] = ..., since: _Optional[str] = ..., until: _Optional[str] = ..., month: _Optional[str] = ..., with_timeline: bool = ...) -> None: ...

class UsageReply(_message.Message):
    __slots__ = ("usage", "total", "by", "since", "until", "time_zone", "counted_since", "timeline")
    USAGE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    TIME_ZONE_FIELD_NUMBER: _ClassVar[int]
    COUNTED_SINCE_FIELD_NUMBER: _ClassVar[int]
    TIMELINE_FIELD_NUMBER: _ClassVar[int]
    usage: _containers.RepeatedCompositeFieldContainer[UsageRow]
    total: UsageRow
    by: str
    since: str
    until: str
    time_zone: str
    counted_since: str
    timeline: _containers.RepeatedCompositeFieldContainer[UsageRow]
    def __init__(self, usage: _Optional[_Iterable[_Union[UsageRow, _Mapping]]] = ..., total: _Optional[_Union[UsageRow, _Mapping]] = ..., by: _Optional[str] = ..., since: _Optional[str] = ..., until: _Optional[str] = ..., time_zone: _Optional[str] = ..., counted_since: _Optional[str] = ..., timeline: _Optional[_Iterable[_Union[UsageRow, _Mapping]]] = ...) -> None: ...

class UsageRow(_message.Message):
    __slots__ = ("user", "host", "group", "model", "date", "gpu_hours", "busy_hours", "held_hours", "free_hours", "unobserved_hours", "energy_kwh", "unmetered_hours", "simulated", "retired")
    USER_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATE_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    BUSY_HOURS_FIELD_NUMBER: _ClassVar[int]
    HELD_HOURS_FIELD_NUMBER: _ClassVar[int]
    FREE_HOURS_FIELD_NUMBER: _ClassVar[int]
    UNOBSERVED_HOURS_FIELD_NUMBER: _ClassVar[int]
    ENERGY_KWH_FIELD_NUMBER: _ClassVar[int]
    UNMETERED_HOURS_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    RETIRED_FIELD_NUMBER: _ClassVar[int]
    user: str
    host: str
    group: str
    model: str
    date: str
    gpu_hours: float
    busy_hours: float
    held_hours: float
    free_hours: float
    unobserved_hours: float
    energy_kwh: float
    unmetered_hours: float
    simulated: bool
    retired: bool
    def __init__(self, user: _Optional[str] = ..., host: _Optional[str] = ..., group: _Optional[str] = ..., model: _Optional[str] = ..., date: _Optional[str] = ..., gpu_hours: _Optional[float] = ..., busy_hours: _Optional[float] = ..., held_hours: _Optional[float] = ..., free_hours: _Optional[float] = ..., unobserved_hours: _Optional[float] = ..., energy_kwh: _Optional[float] = ..., unmetered_hours: _Optional[float] = ..., simulated: bool = ..., retired: bool = ...) -> None: ...

class RegisterRequest(_message.Message):
    __slots__ = ("selection", "search", "all")
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    selection: Selection
    search: str
    all: bool
    def __init__(self, selection: _Optional[_Union[Selection, _Mapping]] = ..., search: _Optional[str] = ..., all: bool = ...) -> None: ...

class RegisteredHost(_message.Message):
    __slots__ = ("id", "name", "state", "last_seen", "system", "columns", "gpus")
    class ColumnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    state: str
    last_seen: int
    system: _facts_pb2.Host
    columns: _containers.ScalarMap[str, str]
    gpus: _containers.RepeatedCompositeFieldContainer[RegisteredGpu]
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[str] = ..., last_seen: _Optional[int] = ..., system: _Optional[_Union[_facts_pb2.Host, _Mapping]] = ..., columns: _Optional[_Mapping[str, str]] = ..., gpus: _Optional[_Iterable[_Union[RegisteredGpu, _Mapping]]] = ...) -> None: ...

class RegisteredGpu(_message.Message):
    __slots__ = ("name", "uuid", "serial", "state", "facts", "pcie_generation", "pcie_width", "columns", "history")
    class ColumnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    FACTS_FIELD_NUMBER: _ClassVar[int]
    PCIE_GENERATION_FIELD_NUMBER: _ClassVar[int]
    PCIE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    name: str
    uuid: str
    serial: str
    state: str
    facts: _facts_pb2.Gpu
    pcie_generation: int
    pcie_width: int
    columns: _containers.ScalarMap[str, str]
    history: _containers.RepeatedCompositeFieldContainer[Placement]
    def __init__(self, name: _Optional[str] = ..., uuid: _Optional[str] = ..., serial: _Optional[str] = ..., state: _Optional[str] = ..., facts: _Optional[_Union[_facts_pb2.Gpu, _Mapping]] = ..., pcie_generation: _Optional[int] = ..., pcie_width: _Optional[int] = ..., columns: _Optional[_Mapping[str, str]] = ..., history: _Optional[_Iterable[_Union[Placement, _Mapping]]] = ...) -> None: ...

class Placement(_message.Message):
    __slots__ = ("host", "host_id", "pci_address", "since", "until", "host_is_retired")
    HOST_FIELD_NUMBER: _ClassVar[int]
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    PCI_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    HOST_IS_RETIRED_FIELD_NUMBER: _ClassVar[int]
    host: str
    host_id: str
    pci_address: str
    since: int
    until: int
    host_is_retired: bool
    def __init__(self, host: _Optional[str] = ..., host_id: _Optional[str] = ..., pci_address: _Optional[str] = ..., since: _Optional[int] = ..., until: _Optional[int] = ..., host_is_retired: bool = ...) -> None: ...

class ImportColumnsRequest(_message.Message):
    __slots__ = ("csv", "key", "save", "file_name")
    CSV_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    FILE_NAME_FIELD_NUMBER: _ClassVar[int]
    csv: str
    key: str
    save: bool
    file_name: str
    def __init__(self, csv: _Optional[str] = ..., key: _Optional[str] = ..., save: bool = ..., file_name: _Optional[str] = ...) -> None: ...

class ImportColumnsReply(_message.Message):
    __slots__ = ("keys", "columns", "rows", "matched", "edits", "notes", "saved")
    class Edit(_message.Message):
        __slots__ = ("line", "subject", "changes")
        LINE_FIELD_NUMBER: _ClassVar[int]
        SUBJECT_FIELD_NUMBER: _ClassVar[int]
        CHANGES_FIELD_NUMBER: _ClassVar[int]
        line: int
        subject: str
        changes: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Change]
        def __init__(self, line: _Optional[int] = ..., subject: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[_verdicts_pb2.Change, _Mapping]]] = ...) -> None: ...
    class Note(_message.Message):
        __slots__ = ("line", "message", "skipped")
        LINE_FIELD_NUMBER: _ClassVar[int]
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        SKIPPED_FIELD_NUMBER: _ClassVar[int]
        line: int
        message: str
        skipped: bool
        def __init__(self, line: _Optional[int] = ..., message: _Optional[str] = ..., skipped: bool = ...) -> None: ...
    KEYS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    MATCHED_FIELD_NUMBER: _ClassVar[int]
    EDITS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    columns: _containers.RepeatedScalarFieldContainer[str]
    rows: int
    matched: int
    edits: _containers.RepeatedCompositeFieldContainer[ImportColumnsReply.Edit]
    notes: _containers.RepeatedCompositeFieldContainer[ImportColumnsReply.Note]
    saved: bool
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., columns: _Optional[_Iterable[str]] = ..., rows: _Optional[int] = ..., matched: _Optional[int] = ..., edits: _Optional[_Iterable[_Union[ImportColumnsReply.Edit, _Mapping]]] = ..., notes: _Optional[_Iterable[_Union[ImportColumnsReply.Note, _Mapping]]] = ..., saved: bool = ...) -> None: ...

class RetireHostRequest(_message.Message):
    __slots__ = ("host",)
    HOST_FIELD_NUMBER: _ClassVar[int]
    host: str
    def __init__(self, host: _Optional[str] = ...) -> None: ...

class ListActionsRequest(_message.Message):
    __slots__ = ("since", "limit")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    since: int
    limit: int
    def __init__(self, since: _Optional[int] = ..., limit: _Optional[int] = ...) -> None: ...

class Action(_message.Message):
    __slots__ = ("time", "actor", "action", "detail")
    TIME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    time: int
    actor: str
    action: str
    detail: str
    def __init__(self, time: _Optional[int] = ..., actor: _Optional[str] = ..., action: _Optional[str] = ..., detail: _Optional[str] = ...) -> None: ...
