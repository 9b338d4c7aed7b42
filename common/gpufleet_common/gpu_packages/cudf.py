"""RAPIDS, by cuDF, on which cuML and cuGraph build. Read from its wheels 25.6 and 26.10."""

from gpufleet_common.gpu_packages.declaration import GpuPackage, Search

PACKAGE = GpuPackage(
    name="cudf",
    title="RAPIDS cuDF",
    distributions=r"(?:(?:lib|pylib)?cudf|libkvikio)(?:-cu\d+)?",
    libraries=r"cudf|rmm|kvikio|rapids_logger|nvcomp",
    main=(r"cudf(?:-cu\d+)?",),
    # The order of libcudf/load.py.
    bundled=(
        "rapids_logger/lib64/librapids_logger.so",
        "librmm/lib64/librmm.so",
        "libkvikio/lib64/libkvikio.so",
        "nvidia/libnvcomp/lib64/libnvcomp.so.*",
        "libcudf/lib64/libcudf.so",
    ),
    extensions=("cudf/_lib/strings_udf",),
    cuda_pattern=r"cuda_bindings-(\d\d)",
    search=Search("libcudf/load.py", "pathfinder"),
)
