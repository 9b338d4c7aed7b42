from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Probe(_message.Message):
    __slots__ = ("state", "detail")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NOT_COLLECTED: _ClassVar[Probe.State]
        READ: _ClassVar[Probe.State]
        ABSENT: _ClassVar[Probe.State]
        UNREADABLE: _ClassVar[Probe.State]
        ASSUMED: _ClassVar[Probe.State]
    NOT_COLLECTED: Probe.State
    READ: Probe.State
    ABSENT: Probe.State
    UNREADABLE: Probe.State
    ASSUMED: Probe.State
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    state: Probe.State
    detail: str
    def __init__(self, state: _Optional[_Union[Probe.State, str]] = ..., detail: _Optional[str] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("host", "gpus_probe", "gpus", "driver", "system", "environments_probe", "environments", "not_scanned", "activity", "assumed", "next_boot", "reads_distributions", "image_environments", "reads_images", "container_runtime")
    HOST_FIELD_NUMBER: _ClassVar[int]
    GPUS_PROBE_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    DRIVER_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_PROBE_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    NOT_SCANNED_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    ASSUMED_FIELD_NUMBER: _ClassVar[int]
    NEXT_BOOT_FIELD_NUMBER: _ClassVar[int]
    READS_DISTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    READS_IMAGES_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_RUNTIME_FIELD_NUMBER: _ClassVar[int]
    host: Host
    gpus_probe: Probe
    gpus: _containers.RepeatedCompositeFieldContainer[Gpu]
    driver: Driver
    system: SystemLibraries
    environments_probe: Probe
    environments: _containers.RepeatedCompositeFieldContainer[Environment]
    not_scanned: _containers.RepeatedCompositeFieldContainer[Gap]
    activity: _containers.RepeatedCompositeFieldContainer[Activity]
    assumed: _containers.RepeatedScalarFieldContainer[str]
    next_boot: NextBoot
    reads_distributions: bool
    image_environments: _containers.RepeatedCompositeFieldContainer[Environment]
    reads_images: bool
    container_runtime: ContainerRuntime
    def __init__(self, host: _Optional[_Union[Host, _Mapping]] = ..., gpus_probe: _Optional[_Union[Probe, _Mapping]] = ..., gpus: _Optional[_Iterable[_Union[Gpu, _Mapping]]] = ..., driver: _Optional[_Union[Driver, _Mapping]] = ..., system: _Optional[_Union[SystemLibraries, _Mapping]] = ..., environments_probe: _Optional[_Union[Probe, _Mapping]] = ..., environments: _Optional[_Iterable[_Union[Environment, _Mapping]]] = ..., not_scanned: _Optional[_Iterable[_Union[Gap, _Mapping]]] = ..., activity: _Optional[_Iterable[_Union[Activity, _Mapping]]] = ..., assumed: _Optional[_Iterable[str]] = ..., next_boot: _Optional[_Union[NextBoot, _Mapping]] = ..., reads_distributions: bool = ..., image_environments: _Optional[_Iterable[_Union[Environment, _Mapping]]] = ..., reads_images: bool = ..., container_runtime: _Optional[_Union[ContainerRuntime, _Mapping]] = ...) -> None: ...

class Host(_message.Message):
    __slots__ = ("probe", "name", "os", "os_version", "kernel", "architecture", "cpu_model", "cpu_count", "cpu_flags_probe", "cpu_flags", "memory_bytes", "disks", "simulated", "machine")
    PROBE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OS_FIELD_NUMBER: _ClassVar[int]
    OS_VERSION_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    ARCHITECTURE_FIELD_NUMBER: _ClassVar[int]
    CPU_MODEL_FIELD_NUMBER: _ClassVar[int]
    CPU_COUNT_FIELD_NUMBER: _ClassVar[int]
    CPU_FLAGS_PROBE_FIELD_NUMBER: _ClassVar[int]
    CPU_FLAGS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISKS_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    probe: Probe
    name: str
    os: str
    os_version: str
    kernel: str
    architecture: str
    cpu_model: str
    cpu_count: int
    cpu_flags_probe: Probe
    cpu_flags: _containers.RepeatedScalarFieldContainer[str]
    memory_bytes: int
    disks: _containers.RepeatedCompositeFieldContainer[Disk]
    simulated: bool
    machine: Machine
    def __init__(self, probe: _Optional[_Union[Probe, _Mapping]] = ..., name: _Optional[str] = ..., os: _Optional[str] = ..., os_version: _Optional[str] = ..., kernel: _Optional[str] = ..., architecture: _Optional[str] = ..., cpu_model: _Optional[str] = ..., cpu_count: _Optional[int] = ..., cpu_flags_probe: _Optional[_Union[Probe, _Mapping]] = ..., cpu_flags: _Optional[_Iterable[str]] = ..., memory_bytes: _Optional[int] = ..., disks: _Optional[_Iterable[_Union[Disk, _Mapping]]] = ..., simulated: bool = ..., machine: _Optional[_Union[Machine, _Mapping]] = ...) -> None: ...

class Machine(_message.Message):
    __slots__ = ("maker", "model", "serial_probe", "serial", "asset_tag", "bios_version", "bios_date", "secure_boot", "memory_modules")
    MAKER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SERIAL_PROBE_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    ASSET_TAG_FIELD_NUMBER: _ClassVar[int]
    BIOS_VERSION_FIELD_NUMBER: _ClassVar[int]
    BIOS_DATE_FIELD_NUMBER: _ClassVar[int]
    SECURE_BOOT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MODULES_FIELD_NUMBER: _ClassVar[int]
    maker: str
    model: str
    serial_probe: Probe
    serial: str
    asset_tag: str
    bios_version: str
    bios_date: str
    secure_boot: bool
    memory_modules: _containers.RepeatedCompositeFieldContainer[MemoryModule]
    def __init__(self, maker: _Optional[str] = ..., model: _Optional[str] = ..., serial_probe: _Optional[_Union[Probe, _Mapping]] = ..., serial: _Optional[str] = ..., asset_tag: _Optional[str] = ..., bios_version: _Optional[str] = ..., bios_date: _Optional[str] = ..., secure_boot: bool = ..., memory_modules: _Optional[_Iterable[_Union[MemoryModule, _Mapping]]] = ...) -> None: ...

class MemoryModule(_message.Message):
    __slots__ = ("slot", "size_bytes", "part_number", "serial")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PART_NUMBER_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    slot: str
    size_bytes: int
    part_number: str
    serial: str
    def __init__(self, slot: _Optional[str] = ..., size_bytes: _Optional[int] = ..., part_number: _Optional[str] = ..., serial: _Optional[str] = ...) -> None: ...

class Disk(_message.Message):
    __slots__ = ("mount_point", "file_system", "total_bytes")
    MOUNT_POINT_FIELD_NUMBER: _ClassVar[int]
    FILE_SYSTEM_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    mount_point: str
    file_system: str
    total_bytes: int
    def __init__(self, mount_point: _Optional[str] = ..., file_system: _Optional[str] = ..., total_bytes: _Optional[int] = ...) -> None: ...

class Gpu(_message.Message):
    __slots__ = ("probe", "name", "uuid", "compute_capability", "memory_bytes", "pci_address", "pci_device_id", "bound_to", "listed_by_nvml", "lost", "driver_model", "nvml_error", "recovery_action", "row_remap_failed", "compute_mode", "mig_enabled", "mig_instances", "unified_memory", "board")
    PROBE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_CAPABILITY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PCI_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PCI_DEVICE_ID_FIELD_NUMBER: _ClassVar[int]
    BOUND_TO_FIELD_NUMBER: _ClassVar[int]
    LISTED_BY_NVML_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    DRIVER_MODEL_FIELD_NUMBER: _ClassVar[int]
    NVML_ERROR_FIELD_NUMBER: _ClassVar[int]
    RECOVERY_ACTION_FIELD_NUMBER: _ClassVar[int]
    ROW_REMAP_FAILED_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_MODE_FIELD_NUMBER: _ClassVar[int]
    MIG_ENABLED_FIELD_NUMBER: _ClassVar[int]
    MIG_INSTANCES_FIELD_NUMBER: _ClassVar[int]
    UNIFIED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    BOARD_FIELD_NUMBER: _ClassVar[int]
    probe: Probe
    name: str
    uuid: str
    compute_capability: str
    memory_bytes: int
    pci_address: str
    pci_device_id: int
    bound_to: str
    listed_by_nvml: bool
    lost: bool
    driver_model: str
    nvml_error: int
    recovery_action: str
    row_remap_failed: bool
    compute_mode: str
    mig_enabled: bool
    mig_instances: int
    unified_memory: bool
    board: Board
    def __init__(self, probe: _Optional[_Union[Probe, _Mapping]] = ..., name: _Optional[str] = ..., uuid: _Optional[str] = ..., compute_capability: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., pci_address: _Optional[str] = ..., pci_device_id: _Optional[int] = ..., bound_to: _Optional[str] = ..., listed_by_nvml: bool = ..., lost: bool = ..., driver_model: _Optional[str] = ..., nvml_error: _Optional[int] = ..., recovery_action: _Optional[str] = ..., row_remap_failed: bool = ..., compute_mode: _Optional[str] = ..., mig_enabled: bool = ..., mig_instances: _Optional[int] = ..., unified_memory: bool = ..., board: _Optional[_Union[Board, _Mapping]] = ...) -> None: ...

class Board(_message.Message):
    __slots__ = ("serial_probe", "serial", "part_number", "vbios", "pcie_max_generation", "pcie_max_width", "remapped_rows", "retired_pages")
    SERIAL_PROBE_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    PART_NUMBER_FIELD_NUMBER: _ClassVar[int]
    VBIOS_FIELD_NUMBER: _ClassVar[int]
    PCIE_MAX_GENERATION_FIELD_NUMBER: _ClassVar[int]
    PCIE_MAX_WIDTH_FIELD_NUMBER: _ClassVar[int]
    REMAPPED_ROWS_FIELD_NUMBER: _ClassVar[int]
    RETIRED_PAGES_FIELD_NUMBER: _ClassVar[int]
    serial_probe: Probe
    serial: str
    part_number: str
    vbios: str
    pcie_max_generation: int
    pcie_max_width: int
    remapped_rows: int
    retired_pages: int
    def __init__(self, serial_probe: _Optional[_Union[Probe, _Mapping]] = ..., serial: _Optional[str] = ..., part_number: _Optional[str] = ..., vbios: _Optional[str] = ..., pcie_max_generation: _Optional[int] = ..., pcie_max_width: _Optional[int] = ..., remapped_rows: _Optional[int] = ..., retired_pages: _Optional[int] = ...) -> None: ...

class Driver(_message.Message):
    __slots__ = ("probe", "nvml", "library_version", "library_folder", "max_cuda_version", "module_probe", "module_version", "module_is_open", "libcuda_probe", "nvml_error", "deadline_per_card")
    class Nvml(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NVML_NOT_COLLECTED: _ClassVar[Driver.Nvml]
        ANSWERED: _ClassVar[Driver.Nvml]
        LIBRARY_NOT_FOUND: _ClassVar[Driver.Nvml]
        DRIVER_NOT_LOADED: _ClassVar[Driver.Nvml]
        VERSION_MISMATCH: _ClassVar[Driver.Nvml]
        NO_PERMISSION: _ClassVar[Driver.Nvml]
        HUNG: _ClassVar[Driver.Nvml]
        FAILED: _ClassVar[Driver.Nvml]
    NVML_NOT_COLLECTED: Driver.Nvml
    ANSWERED: Driver.Nvml
    LIBRARY_NOT_FOUND: Driver.Nvml
    DRIVER_NOT_LOADED: Driver.Nvml
    VERSION_MISMATCH: Driver.Nvml
    NO_PERMISSION: Driver.Nvml
    HUNG: Driver.Nvml
    FAILED: Driver.Nvml
    PROBE_FIELD_NUMBER: _ClassVar[int]
    NVML_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_VERSION_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_FOLDER_FIELD_NUMBER: _ClassVar[int]
    MAX_CUDA_VERSION_FIELD_NUMBER: _ClassVar[int]
    MODULE_PROBE_FIELD_NUMBER: _ClassVar[int]
    MODULE_VERSION_FIELD_NUMBER: _ClassVar[int]
    MODULE_IS_OPEN_FIELD_NUMBER: _ClassVar[int]
    LIBCUDA_PROBE_FIELD_NUMBER: _ClassVar[int]
    NVML_ERROR_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_PER_CARD_FIELD_NUMBER: _ClassVar[int]
    probe: Probe
    nvml: Driver.Nvml
    library_version: str
    library_folder: str
    max_cuda_version: str
    module_probe: Probe
    module_version: str
    module_is_open: bool
    libcuda_probe: Probe
    nvml_error: int
    deadline_per_card: bool
    def __init__(self, probe: _Optional[_Union[Probe, _Mapping]] = ..., nvml: _Optional[_Union[Driver.Nvml, str]] = ..., library_version: _Optional[str] = ..., library_folder: _Optional[str] = ..., max_cuda_version: _Optional[str] = ..., module_probe: _Optional[_Union[Probe, _Mapping]] = ..., module_version: _Optional[str] = ..., module_is_open: bool = ..., libcuda_probe: _Optional[_Union[Probe, _Mapping]] = ..., nvml_error: _Optional[int] = ..., deadline_per_card: bool = ...) -> None: ...

class NextBoot(_message.Message):
    __slots__ = ("probe", "kernel", "module_probe", "module_version", "module_is_open", "module_is_signed", "module_key_is_trusted", "signatures_are_enforced", "chosen_by", "module_is_listed")
    PROBE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    MODULE_PROBE_FIELD_NUMBER: _ClassVar[int]
    MODULE_VERSION_FIELD_NUMBER: _ClassVar[int]
    MODULE_IS_OPEN_FIELD_NUMBER: _ClassVar[int]
    MODULE_IS_SIGNED_FIELD_NUMBER: _ClassVar[int]
    MODULE_KEY_IS_TRUSTED_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_ARE_ENFORCED_FIELD_NUMBER: _ClassVar[int]
    CHOSEN_BY_FIELD_NUMBER: _ClassVar[int]
    MODULE_IS_LISTED_FIELD_NUMBER: _ClassVar[int]
    probe: Probe
    kernel: str
    module_probe: Probe
    module_version: str
    module_is_open: bool
    module_is_signed: bool
    module_key_is_trusted: bool
    signatures_are_enforced: bool
    chosen_by: str
    module_is_listed: bool
    def __init__(self, probe: _Optional[_Union[Probe, _Mapping]] = ..., kernel: _Optional[str] = ..., module_probe: _Optional[_Union[Probe, _Mapping]] = ..., module_version: _Optional[str] = ..., module_is_open: bool = ..., module_is_signed: bool = ..., module_key_is_trusted: bool = ..., signatures_are_enforced: bool = ..., chosen_by: _Optional[str] = ..., module_is_listed: bool = ...) -> None: ...

class SystemLibraries(_message.Message):
    __slots__ = ("probe", "cache", "default_folders", "folders", "toolkits", "glibc_version")
    PROBE_FIELD_NUMBER: _ClassVar[int]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_FOLDERS_FIELD_NUMBER: _ClassVar[int]
    FOLDERS_FIELD_NUMBER: _ClassVar[int]
    TOOLKITS_FIELD_NUMBER: _ClassVar[int]
    GLIBC_VERSION_FIELD_NUMBER: _ClassVar[int]
    probe: Probe
    cache: _containers.RepeatedCompositeFieldContainer[Library]
    default_folders: _containers.RepeatedScalarFieldContainer[str]
    folders: _containers.RepeatedCompositeFieldContainer[Folder]
    toolkits: _containers.RepeatedCompositeFieldContainer[Toolkit]
    glibc_version: str
    def __init__(self, probe: _Optional[_Union[Probe, _Mapping]] = ..., cache: _Optional[_Iterable[_Union[Library, _Mapping]]] = ..., default_folders: _Optional[_Iterable[str]] = ..., folders: _Optional[_Iterable[_Union[Folder, _Mapping]]] = ..., toolkits: _Optional[_Iterable[_Union[Toolkit, _Mapping]]] = ..., glibc_version: _Optional[str] = ...) -> None: ...

class Toolkit(_message.Message):
    __slots__ = ("path", "version")
    PATH_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    path: str
    version: str
    def __init__(self, path: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class Folder(_message.Message):
    __slots__ = ("path", "probe", "libraries", "compiler_parts")
    PATH_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    LIBRARIES_FIELD_NUMBER: _ClassVar[int]
    COMPILER_PARTS_FIELD_NUMBER: _ClassVar[int]
    path: str
    probe: Probe
    libraries: _containers.RepeatedCompositeFieldContainer[Library]
    compiler_parts: _containers.RepeatedCompositeFieldContainer[CompilerPart]
    def __init__(self, path: _Optional[str] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., libraries: _Optional[_Iterable[_Union[Library, _Mapping]]] = ..., compiler_parts: _Optional[_Iterable[_Union[CompilerPart, _Mapping]]] = ...) -> None: ...

class Library(_message.Message):
    __slots__ = ("name", "path", "real_path", "probe", "version", "package", "built_for_cuda", "needed", "rpath", "runpath", "has_runpath", "jitlink_interface", "delay_needed", "symbols_probe", "other_needed", "doubtful_symbols", "soname", "is_cached")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    REAL_PATH_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_FIELD_NUMBER: _ClassVar[int]
    BUILT_FOR_CUDA_FIELD_NUMBER: _ClassVar[int]
    NEEDED_FIELD_NUMBER: _ClassVar[int]
    RPATH_FIELD_NUMBER: _ClassVar[int]
    RUNPATH_FIELD_NUMBER: _ClassVar[int]
    HAS_RUNPATH_FIELD_NUMBER: _ClassVar[int]
    JITLINK_INTERFACE_FIELD_NUMBER: _ClassVar[int]
    DELAY_NEEDED_FIELD_NUMBER: _ClassVar[int]
    SYMBOLS_PROBE_FIELD_NUMBER: _ClassVar[int]
    OTHER_NEEDED_FIELD_NUMBER: _ClassVar[int]
    DOUBTFUL_SYMBOLS_FIELD_NUMBER: _ClassVar[int]
    SONAME_FIELD_NUMBER: _ClassVar[int]
    IS_CACHED_FIELD_NUMBER: _ClassVar[int]
    name: str
    path: str
    real_path: str
    probe: Probe
    version: str
    package: Package
    built_for_cuda: str
    needed: _containers.RepeatedScalarFieldContainer[str]
    rpath: _containers.RepeatedScalarFieldContainer[str]
    runpath: _containers.RepeatedScalarFieldContainer[str]
    has_runpath: bool
    jitlink_interface: str
    delay_needed: _containers.RepeatedScalarFieldContainer[str]
    symbols_probe: Probe
    other_needed: _containers.RepeatedScalarFieldContainer[str]
    doubtful_symbols: _containers.RepeatedCompositeFieldContainer[Symbol]
    soname: str
    is_cached: bool
    def __init__(self, name: _Optional[str] = ..., path: _Optional[str] = ..., real_path: _Optional[str] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., version: _Optional[str] = ..., package: _Optional[_Union[Package, _Mapping]] = ..., built_for_cuda: _Optional[str] = ..., needed: _Optional[_Iterable[str]] = ..., rpath: _Optional[_Iterable[str]] = ..., runpath: _Optional[_Iterable[str]] = ..., has_runpath: bool = ..., jitlink_interface: _Optional[str] = ..., delay_needed: _Optional[_Iterable[str]] = ..., symbols_probe: _Optional[_Union[Probe, _Mapping]] = ..., other_needed: _Optional[_Iterable[str]] = ..., doubtful_symbols: _Optional[_Iterable[_Union[Symbol, _Mapping]]] = ..., soname: _Optional[str] = ..., is_cached: bool = ...) -> None: ...

class Symbol(_message.Message):
    __slots__ = ("name", "version", "library", "defined_in", "others")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_FIELD_NUMBER: _ClassVar[int]
    DEFINED_IN_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    library: str
    defined_in: _containers.RepeatedScalarFieldContainer[str]
    others: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., library: _Optional[str] = ..., defined_in: _Optional[_Iterable[str]] = ..., others: _Optional[int] = ...) -> None: ...

class CompilerPart(_message.Message):
    __slots__ = ("name", "path", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    path: str
    version: str
    def __init__(self, name: _Optional[str] = ..., path: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class Package(_message.Message):
    __slots__ = ("name", "version", "installer", "requires", "build", "files_missing")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    INSTALLER_FIELD_NUMBER: _ClassVar[int]
    REQUIRES_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    FILES_MISSING_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    installer: str
    requires: _containers.RepeatedScalarFieldContainer[str]
    build: str
    files_missing: bool
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., installer: _Optional[str] = ..., requires: _Optional[_Iterable[str]] = ..., build: _Optional[str] = ..., files_missing: bool = ...) -> None: ...

class Environment(_message.Message):
    __slots__ = ("path", "owner", "kind", "probe", "python_version", "interpreter", "sites", "variable_sources", "folders", "conda_packages", "last_changed", "manager", "project", "preloads", "linked", "build_tools_probe", "build_tools", "modules", "image")
    PATH_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    INTERPRETER_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_SOURCES_FIELD_NUMBER: _ClassVar[int]
    FOLDERS_FIELD_NUMBER: _ClassVar[int]
    CONDA_PACKAGES_FIELD_NUMBER: _ClassVar[int]
    LAST_CHANGED_FIELD_NUMBER: _ClassVar[int]
    MANAGER_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    PRELOADS_FIELD_NUMBER: _ClassVar[int]
    LINKED_FIELD_NUMBER: _ClassVar[int]
    BUILD_TOOLS_PROBE_FIELD_NUMBER: _ClassVar[int]
    BUILD_TOOLS_FIELD_NUMBER: _ClassVar[int]
    MODULES_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    path: str
    owner: str
    kind: str
    probe: Probe
    python_version: str
    interpreter: Library
    sites: _containers.RepeatedCompositeFieldContainer[Site]
    variable_sources: _containers.RepeatedCompositeFieldContainer[VariableSource]
    folders: _containers.RepeatedCompositeFieldContainer[Folder]
    conda_packages: _containers.RepeatedCompositeFieldContainer[Package]
    last_changed: int
    manager: str
    project: str
    preloads: _containers.RepeatedCompositeFieldContainer[Library]
    linked: _containers.RepeatedCompositeFieldContainer[Library]
    build_tools_probe: Probe
    build_tools: _containers.RepeatedCompositeFieldContainer[CompilerPart]
    modules: Modules
    image: Image
    def __init__(self, path: _Optional[str] = ..., owner: _Optional[str] = ..., kind: _Optional[str] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., python_version: _Optional[str] = ..., interpreter: _Optional[_Union[Library, _Mapping]] = ..., sites: _Optional[_Iterable[_Union[Site, _Mapping]]] = ..., variable_sources: _Optional[_Iterable[_Union[VariableSource, _Mapping]]] = ..., folders: _Optional[_Iterable[_Union[Folder, _Mapping]]] = ..., conda_packages: _Optional[_Iterable[_Union[Package, _Mapping]]] = ..., last_changed: _Optional[int] = ..., manager: _Optional[str] = ..., project: _Optional[str] = ..., preloads: _Optional[_Iterable[_Union[Library, _Mapping]]] = ..., linked: _Optional[_Iterable[_Union[Library, _Mapping]]] = ..., build_tools_probe: _Optional[_Union[Probe, _Mapping]] = ..., build_tools: _Optional[_Iterable[_Union[CompilerPart, _Mapping]]] = ..., modules: _Optional[_Union[Modules, _Mapping]] = ..., image: _Optional[_Union[Image, _Mapping]] = ...) -> None: ...

class ContainerRuntime(_message.Message):
    __slots__ = ("probe", "programs", "cdi_specs", "has_oci_hook", "disables_require", "docker_version")
    PROBE_FIELD_NUMBER: _ClassVar[int]
    PROGRAMS_FIELD_NUMBER: _ClassVar[int]
    CDI_SPECS_FIELD_NUMBER: _ClassVar[int]
    HAS_OCI_HOOK_FIELD_NUMBER: _ClassVar[int]
    DISABLES_REQUIRE_FIELD_NUMBER: _ClassVar[int]
    DOCKER_VERSION_FIELD_NUMBER: _ClassVar[int]
    probe: Probe
    programs: _containers.RepeatedScalarFieldContainer[str]
    cdi_specs: _containers.RepeatedCompositeFieldContainer[CdiSpec]
    has_oci_hook: bool
    disables_require: bool
    docker_version: str
    def __init__(self, probe: _Optional[_Union[Probe, _Mapping]] = ..., programs: _Optional[_Iterable[str]] = ..., cdi_specs: _Optional[_Iterable[_Union[CdiSpec, _Mapping]]] = ..., has_oci_hook: bool = ..., disables_require: bool = ..., docker_version: _Optional[str] = ...) -> None: ...

class CdiSpec(_message.Message):
    __slots__ = ("path", "probe", "devices", "libcuda", "missing_files", "enables_cuda_compat", "is_regenerated")
    PATH_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    LIBCUDA_FIELD_NUMBER: _ClassVar[int]
    MISSING_FILES_FIELD_NUMBER: _ClassVar[int]
    ENABLES_CUDA_COMPAT_FIELD_NUMBER: _ClassVar[int]
    IS_REGENERATED_FIELD_NUMBER: _ClassVar[int]
    path: str
    probe: Probe
    devices: _containers.RepeatedScalarFieldContainer[str]
    libcuda: str
    missing_files: _containers.RepeatedScalarFieldContainer[str]
    enables_cuda_compat: bool
    is_regenerated: bool
    def __init__(self, path: _Optional[str] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., devices: _Optional[_Iterable[str]] = ..., libcuda: _Optional[str] = ..., missing_files: _Optional[_Iterable[str]] = ..., enables_cuda_compat: bool = ..., is_regenerated: bool = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("name", "other_names", "digest", "engine", "location", "variables", "system", "architecture", "cuda_compat", "read_while_running", "containers")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    OTHER_NAMES_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    ARCHITECTURE_FIELD_NUMBER: _ClassVar[int]
    CUDA_COMPAT_FIELD_NUMBER: _ClassVar[int]
    READ_WHILE_RUNNING_FIELD_NUMBER: _ClassVar[int]
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    other_names: _containers.RepeatedScalarFieldContainer[str]
    digest: str
    engine: str
    location: str
    variables: _containers.ScalarMap[str, str]
    system: SystemLibraries
    architecture: str
    cuda_compat: CudaCompat
    read_while_running: bool
    containers: _containers.RepeatedCompositeFieldContainer[Container]
    def __init__(self, name: _Optional[str] = ..., other_names: _Optional[_Iterable[str]] = ..., digest: _Optional[str] = ..., engine: _Optional[str] = ..., location: _Optional[str] = ..., variables: _Optional[_Mapping[str, str]] = ..., system: _Optional[_Union[SystemLibraries, _Mapping]] = ..., architecture: _Optional[str] = ..., cuda_compat: _Optional[_Union[CudaCompat, _Mapping]] = ..., read_while_running: bool = ..., containers: _Optional[_Iterable[_Union[Container, _Mapping]]] = ...) -> None: ...

class CudaCompat(_message.Message):
    __slots__ = ("probe", "path", "driver_version", "cuda_version", "driver_branches")
    PROBE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    DRIVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    CUDA_VERSION_FIELD_NUMBER: _ClassVar[int]
    DRIVER_BRANCHES_FIELD_NUMBER: _ClassVar[int]
    probe: Probe
    path: str
    driver_version: str
    cuda_version: str
    driver_branches: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, probe: _Optional[_Union[Probe, _Mapping]] = ..., path: _Optional[str] = ..., driver_version: _Optional[str] = ..., cuda_version: _Optional[str] = ..., driver_branches: _Optional[_Iterable[int]] = ...) -> None: ...

class Container(_message.Message):
    __slots__ = ("user", "last_running", "is_running", "frameworks", "has_gpu_device", "uses_gpu", "variables", "driver_version")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    USER_FIELD_NUMBER: _ClassVar[int]
    LAST_RUNNING_FIELD_NUMBER: _ClassVar[int]
    IS_RUNNING_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORKS_FIELD_NUMBER: _ClassVar[int]
    HAS_GPU_DEVICE_FIELD_NUMBER: _ClassVar[int]
    USES_GPU_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    DRIVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    user: str
    last_running: int
    is_running: bool
    frameworks: _containers.RepeatedScalarFieldContainer[str]
    has_gpu_device: bool
    uses_gpu: bool
    variables: _containers.ScalarMap[str, str]
    driver_version: str
    def __init__(self, user: _Optional[str] = ..., last_running: _Optional[int] = ..., is_running: bool = ..., frameworks: _Optional[_Iterable[str]] = ..., has_gpu_device: bool = ..., uses_gpu: bool = ..., variables: _Optional[_Mapping[str, str]] = ..., driver_version: _Optional[str] = ...) -> None: ...

class Modules(_message.Message):
    __slots__ = ("loaded", "failures", "provided_by", "defaulted", "outcomes", "variables")
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LOADED_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    PROVIDED_BY_FIELD_NUMBER: _ClassVar[int]
    DEFAULTED_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    loaded: _containers.RepeatedScalarFieldContainer[str]
    failures: _containers.RepeatedScalarFieldContainer[str]
    provided_by: _containers.RepeatedScalarFieldContainer[str]
    defaulted: _containers.RepeatedScalarFieldContainer[str]
    outcomes: _containers.RepeatedCompositeFieldContainer[ModuleOutcome]
    variables: _containers.ScalarMap[str, str]
    def __init__(self, loaded: _Optional[_Iterable[str]] = ..., failures: _Optional[_Iterable[str]] = ..., provided_by: _Optional[_Iterable[str]] = ..., defaulted: _Optional[_Iterable[str]] = ..., outcomes: _Optional[_Iterable[_Union[ModuleOutcome, _Mapping]]] = ..., variables: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ModuleOutcome(_message.Message):
    __slots__ = ("words", "difference", "failures")
    WORDS_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCE_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    words: _containers.RepeatedScalarFieldContainer[str]
    difference: VariableSource
    failures: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, words: _Optional[_Iterable[str]] = ..., difference: _Optional[_Union[VariableSource, _Mapping]] = ..., failures: _Optional[_Iterable[str]] = ...) -> None: ...

class Site(_message.Message):
    __slots__ = ("path", "role", "probe", "packages", "builds", "distributions_probe", "distributions")
    class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ROLE_NOT_COLLECTED: _ClassVar[Site.Role]
        PYTHONPATH: _ClassVar[Site.Role]
        USER: _ClassVar[Site.Role]
        OWN: _ClassVar[Site.Role]
        ADDED: _ClassVar[Site.Role]
        BASE: _ClassVar[Site.Role]
    ROLE_NOT_COLLECTED: Site.Role
    PYTHONPATH: Site.Role
    USER: Site.Role
    OWN: Site.Role
    ADDED: Site.Role
    BASE: Site.Role
    PATH_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    BUILDS_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTIONS_PROBE_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    path: str
    role: Site.Role
    probe: Probe
    packages: _containers.RepeatedCompositeFieldContainer[Package]
    builds: _containers.RepeatedCompositeFieldContainer[Build]
    distributions_probe: Probe
    distributions: _containers.RepeatedCompositeFieldContainer[Distribution]
    def __init__(self, path: _Optional[str] = ..., role: _Optional[_Union[Site.Role, str]] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., packages: _Optional[_Iterable[_Union[Package, _Mapping]]] = ..., builds: _Optional[_Iterable[_Union[Build, _Mapping]]] = ..., distributions_probe: _Optional[_Union[Probe, _Mapping]] = ..., distributions: _Optional[_Iterable[_Union[Distribution, _Mapping]]] = ...) -> None: ...

class Distribution(_message.Message):
    __slots__ = ("package", "probe", "import_names", "frameworks", "modules", "altered_files", "missing_imports", "imports")
    PACKAGE_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    IMPORT_NAMES_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORKS_FIELD_NUMBER: _ClassVar[int]
    MODULES_FIELD_NUMBER: _ClassVar[int]
    ALTERED_FILES_FIELD_NUMBER: _ClassVar[int]
    MISSING_IMPORTS_FIELD_NUMBER: _ClassVar[int]
    IMPORTS_FIELD_NUMBER: _ClassVar[int]
    package: Package
    probe: Probe
    import_names: _containers.RepeatedScalarFieldContainer[str]
    frameworks: _containers.RepeatedScalarFieldContainer[str]
    modules: _containers.RepeatedCompositeFieldContainer[CompiledModule]
    altered_files: _containers.RepeatedCompositeFieldContainer[AlteredFile]
    missing_imports: _containers.RepeatedCompositeFieldContainer[MissingImport]
    imports: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, package: _Optional[_Union[Package, _Mapping]] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., import_names: _Optional[_Iterable[str]] = ..., frameworks: _Optional[_Iterable[str]] = ..., modules: _Optional[_Iterable[_Union[CompiledModule, _Mapping]]] = ..., altered_files: _Optional[_Iterable[_Union[AlteredFile, _Mapping]]] = ..., missing_imports: _Optional[_Iterable[_Union[MissingImport, _Mapping]]] = ..., imports: _Optional[_Iterable[str]] = ...) -> None: ...

class CompiledModule(_message.Message):
    __slots__ = ("library", "use", "numpy_major", "gpu_code", "oldest_numpy")
    class Use(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ON_DEMAND: _ClassVar[CompiledModule.Use]
        REQUIRED: _ClassVar[CompiledModule.Use]
        GUARDED: _ClassVar[CompiledModule.Use]
    ON_DEMAND: CompiledModule.Use
    REQUIRED: CompiledModule.Use
    GUARDED: CompiledModule.Use
    LIBRARY_FIELD_NUMBER: _ClassVar[int]
    USE_FIELD_NUMBER: _ClassVar[int]
    NUMPY_MAJOR_FIELD_NUMBER: _ClassVar[int]
    GPU_CODE_FIELD_NUMBER: _ClassVar[int]
    OLDEST_NUMPY_FIELD_NUMBER: _ClassVar[int]
    library: Library
    use: CompiledModule.Use
    numpy_major: int
    gpu_code: GpuCode
    oldest_numpy: str
    def __init__(self, library: _Optional[_Union[Library, _Mapping]] = ..., use: _Optional[_Union[CompiledModule.Use, str]] = ..., numpy_major: _Optional[int] = ..., gpu_code: _Optional[_Union[GpuCode, _Mapping]] = ..., oldest_numpy: _Optional[str] = ...) -> None: ...

class GpuCode(_message.Message):
    __slots__ = ("probe", "sass", "ptx", "cuda_version")
    PROBE_FIELD_NUMBER: _ClassVar[int]
    SASS_FIELD_NUMBER: _ClassVar[int]
    PTX_FIELD_NUMBER: _ClassVar[int]
    CUDA_VERSION_FIELD_NUMBER: _ClassVar[int]
    probe: Probe
    sass: _containers.RepeatedScalarFieldContainer[str]
    ptx: _containers.RepeatedScalarFieldContainer[str]
    cuda_version: str
    def __init__(self, probe: _Optional[_Union[Probe, _Mapping]] = ..., sass: _Optional[_Iterable[str]] = ..., ptx: _Optional[_Iterable[str]] = ..., cuda_version: _Optional[str] = ...) -> None: ...

class AlteredFile(_message.Message):
    __slots__ = ("path", "recorded_bytes", "bytes", "written_by", "cut_short", "use")
    PATH_FIELD_NUMBER: _ClassVar[int]
    RECORDED_BYTES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_BY_FIELD_NUMBER: _ClassVar[int]
    CUT_SHORT_FIELD_NUMBER: _ClassVar[int]
    USE_FIELD_NUMBER: _ClassVar[int]
    path: str
    recorded_bytes: int
    bytes: int
    written_by: Package
    cut_short: bool
    use: CompiledModule.Use
    def __init__(self, path: _Optional[str] = ..., recorded_bytes: _Optional[int] = ..., bytes: _Optional[int] = ..., written_by: _Optional[_Union[Package, _Mapping]] = ..., cut_short: bool = ..., use: _Optional[_Union[CompiledModule.Use, str]] = ...) -> None: ...

class MissingImport(_message.Message):
    __slots__ = ("module", "path", "unmet_requirements", "name", "provider", "provider_requirements", "built_for_python")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    UNMET_REQUIREMENTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_REQUIREMENTS_FIELD_NUMBER: _ClassVar[int]
    BUILT_FOR_PYTHON_FIELD_NUMBER: _ClassVar[int]
    module: str
    path: str
    unmet_requirements: _containers.RepeatedScalarFieldContainer[str]
    name: str
    provider: Package
    provider_requirements: _containers.RepeatedScalarFieldContainer[str]
    built_for_python: str
    def __init__(self, module: _Optional[str] = ..., path: _Optional[str] = ..., unmet_requirements: _Optional[_Iterable[str]] = ..., name: _Optional[str] = ..., provider: _Optional[_Union[Package, _Mapping]] = ..., provider_requirements: _Optional[_Iterable[str]] = ..., built_for_python: _Optional[str] = ...) -> None: ...

class Build(_message.Message):
    __slots__ = ("framework", "version", "distribution", "probe", "uses_cuda", "cuda_version", "cudnn_version", "sass", "ptx", "library_suffixes", "entry_points", "toolkit_path", "path", "preloads", "preloads_on_failure", "minimum_jaxlib", "checked_at_import", "uses_avx")
    class LibrarySuffixesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    USES_CUDA_FIELD_NUMBER: _ClassVar[int]
    CUDA_VERSION_FIELD_NUMBER: _ClassVar[int]
    CUDNN_VERSION_FIELD_NUMBER: _ClassVar[int]
    SASS_FIELD_NUMBER: _ClassVar[int]
    PTX_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_SUFFIXES_FIELD_NUMBER: _ClassVar[int]
    ENTRY_POINTS_FIELD_NUMBER: _ClassVar[int]
    TOOLKIT_PATH_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PRELOADS_FIELD_NUMBER: _ClassVar[int]
    PRELOADS_ON_FAILURE_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_JAXLIB_FIELD_NUMBER: _ClassVar[int]
    CHECKED_AT_IMPORT_FIELD_NUMBER: _ClassVar[int]
    USES_AVX_FIELD_NUMBER: _ClassVar[int]
    framework: str
    version: str
    distribution: str
    probe: Probe
    uses_cuda: bool
    cuda_version: str
    cudnn_version: str
    sass: _containers.RepeatedScalarFieldContainer[str]
    ptx: _containers.RepeatedScalarFieldContainer[str]
    library_suffixes: _containers.ScalarMap[str, str]
    entry_points: _containers.RepeatedCompositeFieldContainer[Library]
    toolkit_path: str
    path: str
    preloads: _containers.RepeatedScalarFieldContainer[str]
    preloads_on_failure: bool
    minimum_jaxlib: str
    checked_at_import: _containers.RepeatedScalarFieldContainer[str]
    uses_avx: bool
    def __init__(self, framework: _Optional[str] = ..., version: _Optional[str] = ..., distribution: _Optional[str] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., uses_cuda: bool = ..., cuda_version: _Optional[str] = ..., cudnn_version: _Optional[str] = ..., sass: _Optional[_Iterable[str]] = ..., ptx: _Optional[_Iterable[str]] = ..., library_suffixes: _Optional[_Mapping[str, str]] = ..., entry_points: _Optional[_Iterable[_Union[Library, _Mapping]]] = ..., toolkit_path: _Optional[str] = ..., path: _Optional[str] = ..., preloads: _Optional[_Iterable[str]] = ..., preloads_on_failure: bool = ..., minimum_jaxlib: _Optional[str] = ..., checked_at_import: _Optional[_Iterable[str]] = ..., uses_avx: bool = ...) -> None: ...

class VariableSource(_message.Message):
    __slots__ = ("kind", "origin", "variables", "unset", "doubts", "activates", "seen_at")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_NOT_COLLECTED: _ClassVar[VariableSource.Kind]
        LOGIN: _ClassVar[VariableSource.Kind]
        ACTIVATION: _ClassVar[VariableSource.Kind]
        JUPYTER_KERNEL: _ClassVar[VariableSource.Kind]
        PROCESS: _ClassVar[VariableSource.Kind]
    KIND_NOT_COLLECTED: VariableSource.Kind
    LOGIN: VariableSource.Kind
    ACTIVATION: VariableSource.Kind
    JUPYTER_KERNEL: VariableSource.Kind
    PROCESS: VariableSource.Kind
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KIND_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    UNSET_FIELD_NUMBER: _ClassVar[int]
    DOUBTS_FIELD_NUMBER: _ClassVar[int]
    ACTIVATES_FIELD_NUMBER: _ClassVar[int]
    SEEN_AT_FIELD_NUMBER: _ClassVar[int]
    kind: VariableSource.Kind
    origin: str
    variables: _containers.ScalarMap[str, str]
    unset: _containers.RepeatedScalarFieldContainer[str]
    doubts: _containers.RepeatedScalarFieldContainer[str]
    activates: bool
    seen_at: int
    def __init__(self, kind: _Optional[_Union[VariableSource.Kind, str]] = ..., origin: _Optional[str] = ..., variables: _Optional[_Mapping[str, str]] = ..., unset: _Optional[_Iterable[str]] = ..., doubts: _Optional[_Iterable[str]] = ..., activates: bool = ..., seen_at: _Optional[int] = ...) -> None: ...

class Gap(_message.Message):
    __slots__ = ("path", "reason")
    PATH_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    path: str
    reason: str
    def __init__(self, path: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class Activity(_message.Message):
    __slots__ = ("environment", "owner", "last_running")
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    LAST_RUNNING_FIELD_NUMBER: _ClassVar[int]
    environment: str
    owner: str
    last_running: int
    def __init__(self, environment: _Optional[str] = ..., owner: _Optional[str] = ..., last_running: _Optional[int] = ...) -> None: ...

class GpuReading(_message.Message):
    __slots__ = ("uuid", "utilisation_ratio", "memory_used_bytes", "temperature_celsius", "power_watts", "uncorrected_ecc_errors", "corrected_ecc_errors", "power_limit_watts", "fan_ratio", "graphics_clock_mhz", "memory_clock_mhz", "throttle_reasons", "pcie_generation", "pcie_width", "pcie_max_generation", "pcie_max_width", "memory_bytes_by_user", "compute_processes", "asleep", "slurm_jobs")
    class MemoryBytesByUserEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    UUID_FIELD_NUMBER: _ClassVar[int]
    UTILISATION_RATIO_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_CELSIUS_FIELD_NUMBER: _ClassVar[int]
    POWER_WATTS_FIELD_NUMBER: _ClassVar[int]
    UNCORRECTED_ECC_ERRORS_FIELD_NUMBER: _ClassVar[int]
    CORRECTED_ECC_ERRORS_FIELD_NUMBER: _ClassVar[int]
    POWER_LIMIT_WATTS_FIELD_NUMBER: _ClassVar[int]
    FAN_RATIO_FIELD_NUMBER: _ClassVar[int]
    GRAPHICS_CLOCK_MHZ_FIELD_NUMBER: _ClassVar[int]
    MEMORY_CLOCK_MHZ_FIELD_NUMBER: _ClassVar[int]
    THROTTLE_REASONS_FIELD_NUMBER: _ClassVar[int]
    PCIE_GENERATION_FIELD_NUMBER: _ClassVar[int]
    PCIE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    PCIE_MAX_GENERATION_FIELD_NUMBER: _ClassVar[int]
    PCIE_MAX_WIDTH_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_BY_USER_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    ASLEEP_FIELD_NUMBER: _ClassVar[int]
    SLURM_JOBS_FIELD_NUMBER: _ClassVar[int]
    uuid: str
    utilisation_ratio: float
    memory_used_bytes: int
    temperature_celsius: float
    power_watts: float
    uncorrected_ecc_errors: int
    corrected_ecc_errors: int
    power_limit_watts: float
    fan_ratio: float
    graphics_clock_mhz: int
    memory_clock_mhz: int
    throttle_reasons: int
    pcie_generation: int
    pcie_width: int
    pcie_max_generation: int
    pcie_max_width: int
    memory_bytes_by_user: _containers.ScalarMap[str, int]
    compute_processes: int
    asleep: bool
    slurm_jobs: _containers.RepeatedCompositeFieldContainer[SlurmJob]
    def __init__(self, uuid: _Optional[str] = ..., utilisation_ratio: _Optional[float] = ..., memory_used_bytes: _Optional[int] = ..., temperature_celsius: _Optional[float] = ..., power_watts: _Optional[float] = ..., uncorrected_ecc_errors: _Optional[int] = ..., corrected_ecc_errors: _Optional[int] = ..., power_limit_watts: _Optional[float] = ..., fan_ratio: _Optional[float] = ..., graphics_clock_mhz: _Optional[int] = ..., memory_clock_mhz: _Optional[int] = ..., throttle_reasons: _Optional[int] = ..., pcie_generation: _Optional[int] = ..., pcie_width: _Optional[int] = ..., pcie_max_generation: _Optional[int] = ..., pcie_max_width: _Optional[int] = ..., memory_bytes_by_user: _Optional[_Mapping[str, int]] = ..., compute_processes: _Optional[int] = ..., asleep: bool = ..., slurm_jobs: _Optional[_Iterable[_Union[SlurmJob, _Mapping]]] = ...) -> None: ...

class SlurmJob(_message.Message):
    __slots__ = ("id", "user", "memory_bytes")
    ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    id: int
    user: str
    memory_bytes: int
    def __init__(self, id: _Optional[int] = ..., user: _Optional[str] = ..., memory_bytes: _Optional[int] = ...) -> None: ...

class XidEvent(_message.Message):
    __slots__ = ("record", "xid", "pci_address", "recovery_action")
    RECORD_FIELD_NUMBER: _ClassVar[int]
    XID_FIELD_NUMBER: _ClassVar[int]
    PCI_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    RECOVERY_ACTION_FIELD_NUMBER: _ClassVar[int]
    record: int
    xid: int
    pci_address: str
    recovery_action: str
    def __init__(self, record: _Optional[int] = ..., xid: _Optional[int] = ..., pci_address: _Optional[str] = ..., recovery_action: _Optional[str] = ...) -> None: ...

class Transaction(_message.Message):
    __slots__ = ("tool", "time", "command", "user", "environment")
    TOOL_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    tool: str
    time: int
    command: str
    user: str
    environment: str
    def __init__(self, tool: _Optional[str] = ..., time: _Optional[int] = ..., command: _Optional[str] = ..., user: _Optional[str] = ..., environment: _Optional[str] = ...) -> None: ...
