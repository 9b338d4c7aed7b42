from gpufleet_proto import facts_pb2 as _facts_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Account(_message.Message):
    __slots__ = ("uid", "gid", "name", "home", "shell", "is_caller", "variables", "host_root", "sid")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    UID_FIELD_NUMBER: _ClassVar[int]
    GID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOME_FIELD_NUMBER: _ClassVar[int]
    SHELL_FIELD_NUMBER: _ClassVar[int]
    IS_CALLER_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    HOST_ROOT_FIELD_NUMBER: _ClassVar[int]
    SID_FIELD_NUMBER: _ClassVar[int]
    uid: int
    gid: int
    name: str
    home: str
    shell: str
    is_caller: bool
    variables: _containers.ScalarMap[str, str]
    host_root: str
    sid: str
    def __init__(self, uid: _Optional[int] = ..., gid: _Optional[int] = ..., name: _Optional[str] = ..., home: _Optional[str] = ..., shell: _Optional[str] = ..., is_caller: bool = ..., variables: _Optional[_Mapping[str, str]] = ..., host_root: _Optional[str] = ..., sid: _Optional[str] = ...) -> None: ...

class ScanRequest(_message.Message):
    __slots__ = ("become", "find", "read", "read_system", "list_images", "read_image", "hung_mounts")
    class Find(_message.Message):
        __slots__ = ("roots", "hints", "everywhere", "exclude", "all_modules")
        ROOTS_FIELD_NUMBER: _ClassVar[int]
        HINTS_FIELD_NUMBER: _ClassVar[int]
        EVERYWHERE_FIELD_NUMBER: _ClassVar[int]
        EXCLUDE_FIELD_NUMBER: _ClassVar[int]
        ALL_MODULES_FIELD_NUMBER: _ClassVar[int]
        roots: _containers.RepeatedScalarFieldContainer[str]
        hints: _containers.RepeatedScalarFieldContainer[str]
        everywhere: bool
        exclude: _containers.RepeatedScalarFieldContainer[str]
        all_modules: bool
        def __init__(self, roots: _Optional[_Iterable[str]] = ..., hints: _Optional[_Iterable[str]] = ..., everywhere: bool = ..., exclude: _Optional[_Iterable[str]] = ..., all_modules: bool = ...) -> None: ...
    class Read(_message.Message):
        __slots__ = ("path", "processes", "is_named", "module")
        PATH_FIELD_NUMBER: _ClassVar[int]
        PROCESSES_FIELD_NUMBER: _ClassVar[int]
        IS_NAMED_FIELD_NUMBER: _ClassVar[int]
        MODULE_FIELD_NUMBER: _ClassVar[int]
        path: str
        processes: _containers.RepeatedCompositeFieldContainer[_facts_pb2.VariableSource]
        is_named: bool
        module: str
        def __init__(self, path: _Optional[str] = ..., processes: _Optional[_Iterable[_Union[_facts_pb2.VariableSource, _Mapping]]] = ..., is_named: bool = ..., module: _Optional[str] = ...) -> None: ...
    class ReadImage(_message.Message):
        __slots__ = ("source", "environment")
        SOURCE_FIELD_NUMBER: _ClassVar[int]
        ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
        source: ImageSource
        environment: str
        def __init__(self, source: _Optional[_Union[ImageSource, _Mapping]] = ..., environment: _Optional[str] = ...) -> None: ...
    BECOME_FIELD_NUMBER: _ClassVar[int]
    FIND_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    READ_SYSTEM_FIELD_NUMBER: _ClassVar[int]
    LIST_IMAGES_FIELD_NUMBER: _ClassVar[int]
    READ_IMAGE_FIELD_NUMBER: _ClassVar[int]
    HUNG_MOUNTS_FIELD_NUMBER: _ClassVar[int]
    become: Account
    find: ScanRequest.Find
    read: ScanRequest.Read
    read_system: bool
    list_images: str
    read_image: ScanRequest.ReadImage
    hung_mounts: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, become: _Optional[_Union[Account, _Mapping]] = ..., find: _Optional[_Union[ScanRequest.Find, _Mapping]] = ..., read: _Optional[_Union[ScanRequest.Read, _Mapping]] = ..., read_system: bool = ..., list_images: _Optional[str] = ..., read_image: _Optional[_Union[ScanRequest.ReadImage, _Mapping]] = ..., hung_mounts: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ScanReply(_message.Message):
    __slots__ = ("candidates", "gaps", "environment", "system", "fingerprints", "nearest_folder", "mount_point", "error", "transaction", "hung_mounts", "packed_fingerprints", "image_places", "images", "image", "stamps", "has_gpu_device")
    class FingerprintsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class StampsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINTS_FIELD_NUMBER: _ClassVar[int]
    NEAREST_FOLDER_FIELD_NUMBER: _ClassVar[int]
    MOUNT_POINT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    TRANSACTION_FIELD_NUMBER: _ClassVar[int]
    HUNG_MOUNTS_FIELD_NUMBER: _ClassVar[int]
    PACKED_FINGERPRINTS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_PLACES_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    STAMPS_FIELD_NUMBER: _ClassVar[int]
    HAS_GPU_DEVICE_FIELD_NUMBER: _ClassVar[int]
    candidates: _containers.RepeatedCompositeFieldContainer[Candidate]
    gaps: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Gap]
    environment: _facts_pb2.Environment
    system: _facts_pb2.SystemLibraries
    fingerprints: _containers.ScalarMap[str, str]
    nearest_folder: str
    mount_point: str
    error: str
    transaction: _facts_pb2.Transaction
    hung_mounts: _containers.RepeatedScalarFieldContainer[bytes]
    packed_fingerprints: PackedFingerprints
    image_places: _containers.RepeatedCompositeFieldContainer[Candidate]
    images: _containers.RepeatedCompositeFieldContainer[ImageSource]
    image: _facts_pb2.Image
    stamps: _containers.ScalarMap[str, str]
    has_gpu_device: bool
    def __init__(self, candidates: _Optional[_Iterable[_Union[Candidate, _Mapping]]] = ..., gaps: _Optional[_Iterable[_Union[_facts_pb2.Gap, _Mapping]]] = ..., environment: _Optional[_Union[_facts_pb2.Environment, _Mapping]] = ..., system: _Optional[_Union[_facts_pb2.SystemLibraries, _Mapping]] = ..., fingerprints: _Optional[_Mapping[str, str]] = ..., nearest_folder: _Optional[str] = ..., mount_point: _Optional[str] = ..., error: _Optional[str] = ..., transaction: _Optional[_Union[_facts_pb2.Transaction, _Mapping]] = ..., hung_mounts: _Optional[_Iterable[bytes]] = ..., packed_fingerprints: _Optional[_Union[PackedFingerprints, _Mapping]] = ..., image_places: _Optional[_Iterable[_Union[Candidate, _Mapping]]] = ..., images: _Optional[_Iterable[_Union[ImageSource, _Mapping]]] = ..., image: _Optional[_Union[_facts_pb2.Image, _Mapping]] = ..., stamps: _Optional[_Mapping[str, str]] = ..., has_gpu_device: bool = ...) -> None: ...

class ImageSource(_message.Message):
    __slots__ = ("image", "stamp", "error", "layers", "process", "hints", "mount_points", "home", "entrypoint", "container_ids", "layer_indexes")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    HINTS_FIELD_NUMBER: _ClassVar[int]
    MOUNT_POINTS_FIELD_NUMBER: _ClassVar[int]
    HOME_FIELD_NUMBER: _ClassVar[int]
    ENTRYPOINT_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_IDS_FIELD_NUMBER: _ClassVar[int]
    LAYER_INDEXES_FIELD_NUMBER: _ClassVar[int]
    image: _facts_pb2.Image
    stamp: str
    error: str
    layers: _containers.RepeatedScalarFieldContainer[str]
    process: int
    hints: _containers.RepeatedScalarFieldContainer[str]
    mount_points: _containers.RepeatedScalarFieldContainer[str]
    home: str
    entrypoint: _containers.RepeatedScalarFieldContainer[str]
    container_ids: _containers.RepeatedScalarFieldContainer[str]
    layer_indexes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, image: _Optional[_Union[_facts_pb2.Image, _Mapping]] = ..., stamp: _Optional[str] = ..., error: _Optional[str] = ..., layers: _Optional[_Iterable[str]] = ..., process: _Optional[int] = ..., hints: _Optional[_Iterable[str]] = ..., mount_points: _Optional[_Iterable[str]] = ..., home: _Optional[str] = ..., entrypoint: _Optional[_Iterable[str]] = ..., container_ids: _Optional[_Iterable[str]] = ..., layer_indexes: _Optional[_Iterable[str]] = ...) -> None: ...

class PackedFingerprints(_message.Message):
    __slots__ = ("paths", "checksums")
    PATHS_FIELD_NUMBER: _ClassVar[int]
    CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    paths: _containers.RepeatedScalarFieldContainer[bytes]
    checksums: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, paths: _Optional[_Iterable[bytes]] = ..., checksums: _Optional[_Iterable[int]] = ...) -> None: ...

class Candidate(_message.Message):
    __slots__ = ("path", "uid")
    PATH_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    path: str
    uid: int
    def __init__(self, path: _Optional[str] = ..., uid: _Optional[int] = ...) -> None: ...

class AgentMemory(_message.Message):
    __slots__ = ("sequence", "digest", "environments", "gpus", "boot_id", "kernel_record", "reported_at", "watched_until", "images", "changes_to")
    class EnvironmentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: KnownEnvironment
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[KnownEnvironment, _Mapping]] = ...) -> None: ...
    class ImagesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: KnownImage
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[KnownImage, _Mapping]] = ...) -> None: ...
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    KERNEL_RECORD_FIELD_NUMBER: _ClassVar[int]
    REPORTED_AT_FIELD_NUMBER: _ClassVar[int]
    WATCHED_UNTIL_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    CHANGES_TO_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    digest: bytes
    environments: _containers.MessageMap[str, KnownEnvironment]
    gpus: _containers.RepeatedCompositeFieldContainer[_facts_pb2.Gpu]
    boot_id: str
    kernel_record: int
    reported_at: int
    watched_until: int
    images: _containers.MessageMap[str, KnownImage]
    changes_to: bytes
    def __init__(self, sequence: _Optional[int] = ..., digest: _Optional[bytes] = ..., environments: _Optional[_Mapping[str, KnownEnvironment]] = ..., gpus: _Optional[_Iterable[_Union[_facts_pb2.Gpu, _Mapping]]] = ..., boot_id: _Optional[str] = ..., kernel_record: _Optional[int] = ..., reported_at: _Optional[int] = ..., watched_until: _Optional[int] = ..., images: _Optional[_Mapping[str, KnownImage]] = ..., changes_to: _Optional[bytes] = ...) -> None: ...

class KnownImage(_message.Message):
    __slots__ = ("uid", "place", "image", "read_as", "facts", "stamps")
    class StampsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    UID_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    READ_AS_FIELD_NUMBER: _ClassVar[int]
    FACTS_FIELD_NUMBER: _ClassVar[int]
    STAMPS_FIELD_NUMBER: _ClassVar[int]
    uid: int
    place: str
    image: _facts_pb2.Image
    read_as: str
    facts: bytes
    stamps: _containers.ScalarMap[str, str]
    def __init__(self, uid: _Optional[int] = ..., place: _Optional[str] = ..., image: _Optional[_Union[_facts_pb2.Image, _Mapping]] = ..., read_as: _Optional[str] = ..., facts: _Optional[bytes] = ..., stamps: _Optional[_Mapping[str, str]] = ...) -> None: ...

class KnownEnvironment(_message.Message):
    __slots__ = ("uid", "owner", "kind", "mount_point", "frameworks", "last_running", "processes", "out_of_reach_since", "scripts", "former_scripts", "arrival", "module")
    class FrameworksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    UID_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MOUNT_POINT_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORKS_FIELD_NUMBER: _ClassVar[int]
    LAST_RUNNING_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_REACH_SINCE_FIELD_NUMBER: _ClassVar[int]
    SCRIPTS_FIELD_NUMBER: _ClassVar[int]
    FORMER_SCRIPTS_FIELD_NUMBER: _ClassVar[int]
    ARRIVAL_FIELD_NUMBER: _ClassVar[int]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    uid: int
    owner: str
    kind: str
    mount_point: str
    frameworks: _containers.ScalarMap[str, str]
    last_running: int
    processes: _containers.RepeatedCompositeFieldContainer[_facts_pb2.VariableSource]
    out_of_reach_since: int
    scripts: _facts_pb2.VariableSource
    former_scripts: _containers.RepeatedCompositeFieldContainer[_facts_pb2.VariableSource]
    arrival: int
    module: str
    def __init__(self, uid: _Optional[int] = ..., owner: _Optional[str] = ..., kind: _Optional[str] = ..., mount_point: _Optional[str] = ..., frameworks: _Optional[_Mapping[str, str]] = ..., last_running: _Optional[int] = ..., processes: _Optional[_Iterable[_Union[_facts_pb2.VariableSource, _Mapping]]] = ..., out_of_reach_since: _Optional[int] = ..., scripts: _Optional[_Union[_facts_pb2.VariableSource, _Mapping]] = ..., former_scripts: _Optional[_Iterable[_Union[_facts_pb2.VariableSource, _Mapping]]] = ..., arrival: _Optional[int] = ..., module: _Optional[str] = ...) -> None: ...

class Identity(_message.Message):
    __slots__ = ("host_id", "token")
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    host_id: str
    token: str
    def __init__(self, host_id: _Optional[str] = ..., token: _Optional[str] = ...) -> None: ...
