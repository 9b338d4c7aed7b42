"""What a real framework did, and the status and causes that follow from it."""

import re
from dataclasses import dataclass, field

_NOT_OPENED = re.compile(
    r"(lib(?:cu|nv|nccl)[\w.*\[\]-]+)(?:: cannot open shared object| not found)"
)
# The framework runs without these.
_OPTIONAL = ("libnvinfer", "libcupti")
_LOGGED_CAUSES = {
    "Ignoring visible gpu device": "gpu-too-old",
    "undefined symbol: __nvJitLink": "cuda-missing",
    "cuDNN version incompatibility": "cudnn-too-old",
    "is not compatible with the installed jaxlib": "package-conflict",
    "Error: libcuda.so: cannot open": "driver-missing",
    "Outdated cuDNN": "cudnn-too-old",
    "Unable to load cuDNN": "cudnn-missing",
    "Unable to load cuFFT": "cuda-missing",
}
# These come after every check of libraries, where CUDA's runtime refuses the stand-in.
_TOOK_THE_GPU = re.compile(
    r"Adding visible gpu devices: 0|Device 0: CUDA Runtime error|StreamExecutor for CUDA:0"
)


@dataclass
class Observation:
    log: str
    imported: bool = False
    version: str = ""
    cuda_build: bool = False
    gpus: int = 0
    error: str = ""
    mapped: list[str] = field(default_factory=list)
    # As the loaded copy returns them: 90100 and 12040.
    cudnn: int = 0
    cudnn_for_cuda: int = 0
    cudnn_parts_fit: bool = True
    built_with_cudnn: list[int] = field(default_factory=list)

    @property
    def lists_gpu(self) -> bool:
        return self.gpus > 0 or bool(_TOOK_THE_GPU.search(self.log))

    @property
    def cudnn_version(self) -> tuple[int, ...]:
        major, rest = divmod(self.cudnn, 10_000 if self.cudnn >= 90_000 else 1000)
        return (major, *divmod(rest, 100)) if major else ()

    @property
    def causes(self) -> set[str]:
        """The causes that the run shows; empty if the stack works as far as a stand-in can show."""
        if self.imported and not self.cuda_build:
            return {"cpu-build"}
        causes = {cause for text, cause in _LOGGED_CAUSES.items() if text in self.log}
        if self.imported and self.lists_gpu:
            return causes or self._cudnn_causes()
        # PyTorch's first attempt may fail for one library, and its second for another.
        for name in _NOT_OPENED.findall(self.log if self.imported else self.error):
            if not name.startswith(_OPTIONAL):
                causes.add("cudnn-missing" if "cudnn" in name else "cuda-missing")
        return causes or {"unexplained" if self.imported else "package-conflict"}

    def _cudnn_causes(self) -> set[str]:
        """Return the result of the cuDNN check that TensorFlow makes at its first convolution."""
        runtimes = re.findall(r"/libcudart\.so\.(\d+)", " ".join(self.mapped))
        if self.cudnn and runtimes and str(self.cudnn_for_cuda // 1000) not in runtimes:
            return {"cudnn-mismatch"}
        if self.cudnn and list(self.cudnn_version[:2]) < self.built_with_cudnn:
            return {"cudnn-too-old"}
        return set() if self.cudnn_parts_fit else {"cudnn-mismatch"}

    def __str__(self) -> str:
        if not self.imported:
            return "import fails"
        if not self.cuda_build:
            return "CPU build"
        if not self.lists_gpu:
            return "no GPU listed"
        cudnn = ".".join(map(str, self.cudnn_version))
        refused = " refused" * ("cuDNN version incompatibility" in self.log)
        other = f" for CUDA {self.cudnn_for_cuda // 1000}" * ("cudnn-mismatch" in self.causes)
        refused += " cannot load a part" * (not self.cudnn_parts_fit)
        gpu = "GPU listed" if self.gpus else "GPU reached"
        return f"{gpu}, cuDNN {cudnn}{other}{refused}" if cudnn else gpu
