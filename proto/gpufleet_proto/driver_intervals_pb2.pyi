from gpufleet_proto import verdicts_pb2 as _verdicts_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DriverIntervals(_message.Message):
    __slots__ = ("intervals", "safe", "has_gpu", "installed", "driver_fails")
    class Interval(_message.Message):
        __slots__ = ("first", "verdicts", "not_judged")
        class NotJudgedEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        FIRST_FIELD_NUMBER: _ClassVar[int]
        VERDICTS_FIELD_NUMBER: _ClassVar[int]
        NOT_JUDGED_FIELD_NUMBER: _ClassVar[int]
        first: str
        verdicts: _containers.RepeatedCompositeFieldContainer[_verdicts_pb2.Verdict]
        not_judged: _containers.ScalarMap[str, str]
        def __init__(self, first: _Optional[str] = ..., verdicts: _Optional[_Iterable[_Union[_verdicts_pb2.Verdict, _Mapping]]] = ..., not_judged: _Optional[_Mapping[str, str]] = ...) -> None: ...
    class Safe(_message.Message):
        __slots__ = ("branches", "working_count", "not_judged")
        class NotJudgedEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        BRANCHES_FIELD_NUMBER: _ClassVar[int]
        WORKING_COUNT_FIELD_NUMBER: _ClassVar[int]
        NOT_JUDGED_FIELD_NUMBER: _ClassVar[int]
        branches: _containers.RepeatedScalarFieldContainer[int]
        working_count: int
        not_judged: _containers.ScalarMap[str, str]
        def __init__(self, branches: _Optional[_Iterable[int]] = ..., working_count: _Optional[int] = ..., not_judged: _Optional[_Mapping[str, str]] = ...) -> None: ...
    INTERVALS_FIELD_NUMBER: _ClassVar[int]
    SAFE_FIELD_NUMBER: _ClassVar[int]
    HAS_GPU_FIELD_NUMBER: _ClassVar[int]
    INSTALLED_FIELD_NUMBER: _ClassVar[int]
    DRIVER_FAILS_FIELD_NUMBER: _ClassVar[int]
    intervals: _containers.RepeatedCompositeFieldContainer[DriverIntervals.Interval]
    safe: _containers.RepeatedCompositeFieldContainer[DriverIntervals.Safe]
    has_gpu: bool
    installed: str
    driver_fails: bool
    def __init__(self, intervals: _Optional[_Iterable[_Union[DriverIntervals.Interval, _Mapping]]] = ..., safe: _Optional[_Iterable[_Union[DriverIntervals.Safe, _Mapping]]] = ..., has_gpu: bool = ..., installed: _Optional[str] = ..., driver_fails: bool = ...) -> None: ...
