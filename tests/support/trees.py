"""Small trees shaped like real installs. Their libraries are real ELF files, made by gcc."""

import json
import shutil
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.model.versions import release_tuple
from tests.support.programs import require

PIP_FOLDERS = {
    "cudart": "cuda_runtime",
    "cublas": "cublas",
    "cublasLt": "cublas",
    "cufft": "cufft",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
}
ALL_OF_PIP = (*dict.fromkeys(PIP_FOLDERS.values()), "cudnn")


@cache
def elf(soname, needed=(), rpath=None, runpath=None, code="int unused;", executable=False):
    with tempfile.TemporaryDirectory() as scratch:
        flags = [] if executable else ["-shared", "-nostdlib", f"-Wl,-soname,{soname}"]
        for name in needed:
            Path(scratch, name).write_bytes(elf(name))
        flags += ["-Wl,--no-as-needed", f"-L{scratch}", *(f"-l:{name}" for name in needed)]
        if rpath or runpath:
            tags = "enable" if runpath else "disable"
            flags += [f"-Wl,--{tags}-new-dtags", "-Xlinker", f"-rpath={runpath or rpath}"]
        command = [require("gcc"), "-O2", "-fPIC", "-xc", "-", "-xnone", *flags]
        subprocess.run([*command, "-o", f"{scratch}/out"], input=code.encode(), check=True)
        return Path(scratch, "out").read_bytes()


def write(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_all(folder, files):
    for name, content in files.items():
        write(folder / name, content)
    return folder


def cudnn_code(version, cuda):
    """Return C source for cuDNN. As in the real one, the version is only in the machine code."""
    major, minor, patch = release_tuple(version)[:3]
    number = major * (10_000 if major >= 9 else 1000) + minor * 100 + patch
    cuda_number = release_tuple(cuda)[0] * 1000 + release_tuple(cuda)[1] * 10
    return (
        f"int cudnnGetVersion(void) {{ return {number}; }}"
        f"int cudnnGetCudartVersion(void) {{ return {cuda_number}; }}"
    )


def cudnn_files(version, cuda="12.4", **search):
    """Return cuDNN's libraries by file name."""
    major, code = release_tuple(version)[0], cudnn_code(version, cuda)
    search = search or {"runpath": "$ORIGIN"}
    core = {8: "ops_infer", 9: "graph"}.get(major, "")
    names = {
        part: nvidia.cudnn_file(major, "linux", part) for part in ("", *nvidia.cudnn_parts(major))
    }
    return {
        name: elf(name, code=code, **search) if part == core else elf(name, **search)
        for part, name in names.items()
    }


def cuda_files(cuda):
    return {
        name: elf(name, rpath="$ORIGIN") for name in nvidia.toolkit_files(cuda, "linux").values()
    }


def toolkit(root, cuda):
    """Lay out a toolkit as NVIDIA's installer does."""
    write_all(root / "lib64", cuda_files(cuda))
    write(root / "version.json", json.dumps({"cuda": {"version": f"{cuda}.20220929"}}))
    return write_all(root, {"bin/ptxas": "", "nvvm/libdevice/libdevice.10.bc": ""})


def distribution(name, version, files, requires=(), tag="manylinux2014_x86_64"):
    """Return the files, with their dist-info folder added."""
    folder = f"{name.replace('-', '_')}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        **files,
        f"{folder}/METADATA": "\n".join(
            [*lines, *(f"Requires-Dist: {line}" for line in requires), ""]
        ),
        f"{folder}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-{tag}\n",
        f"{folder}/INSTALLER": "pip\n",
    }
    record = [f"{path},,{len(content)}" for path, content in files.items()]
    return {**files, f"{folder}/RECORD": "\n".join([*record, f"{folder}/RECORD,,", ""])}


def cudnn_wheel(version, cuda="12.4"):
    files = {f"nvidia/cudnn/lib/{name}": data for name, data in cudnn_files(version, cuda).items()}
    return distribution(f"nvidia-cudnn-cu{release_tuple(cuda)[0]}", version, files)


def pack_wheel(folder, files):
    """Write a wheel that real pip installs, and return its path."""
    stem = next(name for name in files if name.endswith("/RECORD")).partition(".dist-info")[0]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path


class Env:
    def __init__(self, path, python="3.11"):
        self.path = path
        self.site = path / f"lib/python{python}/site-packages"
        self.site.mkdir(parents=True, exist_ok=True)

    @classmethod
    def venv(cls, path, python="3.11", system_site_packages_of=None):
        base = f"home = {system_site_packages_of.path}/bin\n" if system_site_packages_of else ""
        inherits = "true" if system_site_packages_of else "false"
        write(
            path / "pyvenv.cfg",
            f"{base}include-system-site-packages = {inherits}\nversion = {python}.7\n",
        )
        write(
            path / "bin/activate",
            f'export VIRTUAL_ENV="{path}"\nexport PATH="$VIRTUAL_ENV/bin:$PATH"\n',
        )
        write(path / "bin/python", elf("python"))
        return cls(path, python)

    @classmethod
    def conda(cls, path, python="3.10"):
        write(path / f"conda-meta/python-{python}.9-h0_0.json", "{}")
        write(path / "bin/python", elf("python", rpath="$ORIGIN/../lib"))
        return cls(path, python)

    def add(self, files):
        write_all(self.site, files)
        return self

    def remove(self, name):
        (record,) = self.site.glob(f"{name.replace('-', '_')}-*.dist-info/RECORD")
        for line in record.read_text().splitlines():
            (self.site / line.partition(",")[0]).unlink(missing_ok=True)
        shutil.rmtree(record.parent)
        return self

    def numpy(self, version="1.26.4"):
        return self.add(
            distribution("numpy", version, {"numpy/version.py": f'version = "{version}"\n'})
        )

    def protobuf(self, version):
        code = {"google/protobuf/__init__.py": f"__version__ = '{version}'\n"}
        return self.add(distribution("protobuf", version, code))

    def pip_cuda(self, cuda="12.5", cudnn="9.3.0.75"):
        major = release_tuple(cuda)[0]
        by_folder = {"cuda_nvcc": {"bin/ptxas": "x", "nvvm/libdevice/libdevice.10.bc": "x"}}
        for library, name in nvidia.toolkit_files(cuda, "linux").items():
            by_folder.setdefault(PIP_FOLDERS[library], {})[f"lib/{name}"] = elf(
                name, runpath="$ORIGIN"
            )
        for folder, files in by_folder.items():
            contents = {f"nvidia/{folder}/{name}": content for name, content in files.items()}
            self.add(
                distribution(f"nvidia-{folder.replace('_', '-')}-cu{major}", f"{cuda}.82", contents)
            )
        return self.add(cudnn_wheel(cudnn, cuda))

    def conda_cuda(self, cuda, cudnn):
        write_all(self.path / "lib", cuda_files(cuda) | cudnn_files(cudnn, cuda, rpath="$ORIGIN"))
        names = (f"cudatoolkit-{cuda}.2-h0_0.json", f"cudnn-{cudnn}.77-h0_0.json")
        write_all(self.path / "conda-meta", dict.fromkeys(names, "{}"))
        return self

    def tensorflow(self, *arguments, **keywords):
        self.add(tensorflow_wheel(*arguments, **keywords))
        self.numpy("1.19.5" if arguments and release_tuple(arguments[0]) < (2, 6) else "1.26.4")
        return self.protobuf(
            "3.19.6" if release_tuple(arguments[0] if arguments else "9") < (2, 12) else "5.29.5"
        )

    def torch(self, version="2.5.1", cuda="12.4", targets=(50, 60, 70, 75, 80, 86, 90)):
        rpath = ":".join([*(f"$ORIGIN/../../nvidia/{part}/lib" for part in ALL_OF_PIP), "$ORIGIN"])
        links = (*nvidia.toolkit_files(cuda, "linux").values(), "libcudnn.so.9") if cuda else ()
        tag = f"cu{cuda.replace('.', '')}" if cuda else "cpu"
        flags = ";".join(f"-gencode;arch=compute_{sm},code=sm_{sm}" for sm in targets)
        files = {
            "torch/__init__.py": "",
            "torch/version.py": f"__version__ = '{version}+{tag}'\ncuda: "
            f"Optional[str] = {cuda!r}\n",
            "torch/include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{flags}"\n',
            "torch/_C.cpython-311-x86_64-linux-gnu.so": elf(
                "_C.so", ("libtorch_cuda.so",), rpath="$ORIGIN/lib"
            ),
            "torch/lib/libtorch_cuda.so": elf("libtorch_cuda.so", links, rpath=rpath),
        }
        requires = ["nvidia-cudnn-cu12==9.1.0.70"] if cuda else []
        return self.add(distribution("torch", version, files, requires))

    def jax(self, version="0.4.30", jaxlib=None, plugin=True):
        stated = f'_version = "{version}"\n_minimum_jaxlib_version = "0.4.27"\n'
        self.add(distribution("jax", version, {"jax/__init__.py": "", "jax/version.py": stated}))
        self.add(distribution("jaxlib", jaxlib or version, {"jaxlib/__init__.py": ""})).numpy()
        if plugin:
            rpath = ":".join(
                f"$ORIGIN/../../nvidia/{part}/lib" for part in (*ALL_OF_PIP, "cuda_cupti")
            )
            library = {"jax_plugins/xla_cuda12/xla_cuda_plugin.so": elf("plugin.so", rpath=rpath)}
            self.add(
                distribution("jax-cuda12-plugin", version, library, ["nvidia-cudnn-cu12>=9.1"])
            )
            self.add({"nvidia/cuda_cupti/lib/libcupti.so.12": elf("libcupti.so.12")})
        return self


def tensorflow_wheel(
    version="2.18.1",
    cuda="12.5",
    cudnn="9.3.0",
    *,
    name="tensorflow",
    reaches=ALL_OF_PIP,
    targets=("sm_60", "sm_70", "sm_80", "sm_89", "compute_90"),
    tag="manylinux2014_x86_64",
):
    """Return a TensorFlow wheel's files.

    RPATH up to 2.6 and RUNPATH after; CUDA linked up to 1.13; cuDNN's minor stated from 2.16.
    """
    release = release_tuple(version)
    kind = "rpath" if release < (2, 7) else "runpath"
    folders = ":".join(["$ORIGIN/", *(f"$ORIGIN/../nvidia/{part}/lib" for part in reaches)])
    names = nvidia.toolkit_files(cuda, "linux") if cuda else {}
    links = (
        (*names.values(), "libcuda.so.1", f"libcudnn.so.{cudnn[0]}")
        if cuda and release < (1, 14)
        else ()
    )
    framework = "libtensorflow_framework.so.2"
    info = [
        ("is_cuda_build", bool(cuda)),
        *([("cuda_compute_capabilities", list(targets))] if cuda else []),
    ]
    files = {
        "tensorflow/__init__.py": "",
        "tensorflow/python/platform/build_info.py": "build_info = "
        f"collections.OrderedDict({info})\n",
        f"tensorflow/{framework}": elf(framework, links, **{kind: folders}),
        # CPU and GPU builds differ in size, which is how two records are told apart.
        "tensorflow/python/_pywrap_tensorflow_internal.so": elf(
            "pywrap.so", (framework,), **{kind: "$ORIGIN/.."}
        )
        + b"\0" * bool(cuda),
    }
    if cuda:
        suffixes = {"CUDA": cuda, "CUDNN": cudnn[0]}
        suffixes |= {library.upper(): file.partition(".so.")[2] for library, file in names.items()}
        header = "".join(f'#define TF_{key}_VERSION "{value}"\n' for key, value in suffixes.items())
        files["tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h"] = header
    if cuda and release >= (2, 16):
        parts = zip(("MAJOR", "MINOR", "PATCHLEVEL"), release_tuple(cudnn), strict=True)
        header = "".join(f"#define CUDNN_{key} {value}\n" for key, value in parts)
        files["tensorflow/include/third_party/gpus/cudnn/include/cudnn_version.h"] = header
    return distribution(name, version, files, tag=tag)


def working_env(path):
    """Create a venv like the one that `pip install "tensorflow[and-cuda]"` leaves."""
    return Env.venv(path).tensorflow().pip_cuda()
