from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Verdict(_message.Message):
    __slots__ = ("host", "environment", "owner", "framework", "version", "gpu", "status", "findings", "gpu_id", "compute_capability", "driver_version", "cuda_version", "cudnn_version", "libraries", "assumed", "would_work", "environment_name", "last_changed", "last_running", "was", "host_id", "now", "not_judged", "checked", "image", "users")
    class LibrariesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class WouldWorkEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    HOST_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    GPU_ID_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_CAPABILITY_FIELD_NUMBER: _ClassVar[int]
    DRIVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    CUDA_VERSION_FIELD_NUMBER: _ClassVar[int]
    CUDNN_VERSION_FIELD_NUMBER: _ClassVar[int]
    LIBRARIES_FIELD_NUMBER: _ClassVar[int]
    ASSUMED_FIELD_NUMBER: _ClassVar[int]
    WOULD_WORK_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_NAME_FIELD_NUMBER: _ClassVar[int]
    LAST_CHANGED_FIELD_NUMBER: _ClassVar[int]
    LAST_RUNNING_FIELD_NUMBER: _ClassVar[int]
    WAS_FIELD_NUMBER: _ClassVar[int]
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    NOW_FIELD_NUMBER: _ClassVar[int]
    NOT_JUDGED_FIELD_NUMBER: _ClassVar[int]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    host: str
    environment: str
    owner: str
    framework: str
    version: str
    gpu: str
    status: str
    findings: _containers.RepeatedCompositeFieldContainer[Finding]
    gpu_id: str
    compute_capability: str
    driver_version: str
    cuda_version: str
    cudnn_version: str
    libraries: _containers.ScalarMap[str, str]
    assumed: _containers.RepeatedScalarFieldContainer[str]
    would_work: _containers.ScalarMap[str, str]
    environment_name: str
    last_changed: int
    last_running: int
    was: str
    host_id: str
    now: str
    not_judged: _containers.RepeatedScalarFieldContainer[str]
    checked: _containers.RepeatedScalarFieldContainer[str]
    image: str
    users: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, host: _Optional[str] = ..., environment: _Optional[str] = ..., owner: _Optional[str] = ..., framework: _Optional[str] = ..., version: _Optional[str] = ..., gpu: _Optional[str] = ..., status: _Optional[str] = ..., findings: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., gpu_id: _Optional[str] = ..., compute_capability: _Optional[str] = ..., driver_version: _Optional[str] = ..., cuda_version: _Optional[str] = ..., cudnn_version: _Optional[str] = ..., libraries: _Optional[_Mapping[str, str]] = ..., assumed: _Optional[_Iterable[str]] = ..., would_work: _Optional[_Mapping[str, str]] = ..., environment_name: _Optional[str] = ..., last_changed: _Optional[int] = ..., last_running: _Optional[int] = ..., was: _Optional[str] = ..., host_id: _Optional[str] = ..., now: _Optional[str] = ..., not_judged: _Optional[_Iterable[str]] = ..., checked: _Optional[_Iterable[str]] = ..., image: _Optional[str] = ..., users: _Optional[_Iterable[str]] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ("cause", "summary", "evidence", "symptom", "fix", "status", "commands", "docs", "role", "gpu_id", "component", "distribution", "steps")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    SYMPTOM_FIELD_NUMBER: _ClassVar[int]
    FIX_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    DOCS_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    GPU_ID_FIELD_NUMBER: _ClassVar[int]
    COMPONENT_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    cause: str
    summary: str
    evidence: _containers.RepeatedScalarFieldContainer[str]
    symptom: str
    fix: str
    status: str
    commands: _containers.RepeatedScalarFieldContainer[str]
    docs: str
    role: str
    gpu_id: str
    component: str
    distribution: str
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    def __init__(self, cause: _Optional[str] = ..., summary: _Optional[str] = ..., evidence: _Optional[_Iterable[str]] = ..., symptom: _Optional[str] = ..., fix: _Optional[str] = ..., status: _Optional[str] = ..., commands: _Optional[_Iterable[str]] = ..., docs: _Optional[str] = ..., role: _Optional[str] = ..., gpu_id: _Optional[str] = ..., component: _Optional[str] = ..., distribution: _Optional[str] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("action", "packages", "conda", "index", "name", "value", "path", "patterns", "words")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    CONDA_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    action: str
    packages: _containers.RepeatedScalarFieldContainer[str]
    conda: bool
    index: str
    name: str
    value: str
    path: str
    patterns: _containers.RepeatedScalarFieldContainer[str]
    words: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, action: _Optional[str] = ..., packages: _Optional[_Iterable[str]] = ..., conda: bool = ..., index: _Optional[str] = ..., name: _Optional[str] = ..., value: _Optional[str] = ..., path: _Optional[str] = ..., patterns: _Optional[_Iterable[str]] = ..., words: _Optional[_Iterable[str]] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("what", "before", "after", "environment")
    WHAT_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    what: str
    before: str
    after: str
    environment: str
    def __init__(self, what: _Optional[str] = ..., before: _Optional[str] = ..., after: _Optional[str] = ..., environment: _Optional[str] = ...) -> None: ...
