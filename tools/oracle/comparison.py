"""Compares one verdict with one real run."""

import os.path
import re
from dataclasses import dataclass
from typing import Any

from tools.oracle.observation import Observation

Verdict = dict[str, Any]

_NVIDIA = re.compile(
    r"lib(cudart|cublas(Lt)?|cufft|curand|cusolver|cusparse(Lt)?|cudnn\w*|nvJitLink|nccl|cupti"
    r"|nvrtc|cufile|nvshmem_host|nvToolsExt)(-[0-9a-f]{8})?\.so"
)
# cuDNN opens these only once it has a GPU to work on.
_OPENED_LATER = ("libcudnn_engines", "libcudnn_heuristic")


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    observed: Observation

    @property
    def version(self) -> str:
        return str(self.verdict["version"])

    @property
    def works(self) -> bool:
        return not self.observed.causes

    @property
    def log(self) -> str:
        return self.observed.log

    @property
    def findings(self) -> list[dict[str, Any]]:
        return [finding for finding in self.verdict["findings"] if finding["status"] != "ok"]

    @property
    def causes(self) -> set[str]:
        """The causes that stop GPU use. No stand-in can show those that only degrade it."""
        findings = self.verdict["findings"]
        return {f["cause"] for f in findings if f["status"] in ("broken", "cpu-only")}

    @property
    def predicted_files(self) -> set[str]:
        paths = {os.path.realpath(path) for path in self.verdict["libraries"].values()}
        later = {path for path in paths if os.path.basename(path).startswith(_OPENED_LATER)}
        return _nvidia_libraries(paths) - (later - self.loaded_files)

    @property
    def loaded_files(self) -> set[str]:
        # cuBLASLt and cuDNN try NVRTC by its linker's name, and do without if there is none.
        needs_nvrtc = any(name.startswith("libnvrtc") for name in self.verdict["libraries"])
        return _nvidia_libraries(
            {p for p in self.observed.mapped if needs_nvrtc or "/libnvrtc" not in p}
        )

    @property
    def compares_files(self) -> bool:
        """Whether loaded files can be compared. A failed load also unloads its dependencies."""
        loads = self.observed.imported and self.observed.cudnn_parts_fit
        return loads and "package-conflict" not in self.observed.causes

    def disagreements(self) -> list[str]:
        run, status, problems = self.observed, self.verdict["status"], []
        allowed = ["broken"] if run.causes else ["ok", "degraded"]
        if status not in (["cpu-only"] if run.causes == {"cpu-build"} else allowed):
            problems.append(f"the verdict is {status}, and the run shows: {run}")
        # An import stops at its first fault, so the verdict may know of more.
        if not (run.causes == self.causes if run.imported else run.causes <= self.causes):
            problems.append(
                f"the verdict blames {sorted(self.causes)}, the run {sorted(run.causes)}"
            )
        cudnn = ".".join(map(str, run.cudnn_version))
        if cudnn and cudnn != self.verdict["cudnn_version"]:
            problems.append(f"cuDNN is {cudnn}, not {self.verdict['cudnn_version']}")
        if self.compares_files:
            predicted, loaded = self.predicted_files, self.loaded_files
            problems += [f"predicted but not loaded: {path}" for path in sorted(predicted - loaded)]
            problems += [f"loaded but not predicted: {path}" for path in sorted(loaded - predicted)]
        return problems

    def run_in_words(self) -> str:
        return str(self.observed)

    def files_agreeing(self) -> str:
        predicted, loaded = self.predicted_files, self.loaded_files
        if not (self.compares_files and predicted | loaded):
            return "-"
        return f"{len(predicted & loaded)}/{len(predicted | loaded)}"

    def verdict_in_words(self) -> str:
        causes = dict.fromkeys(f["cause"] or "unknown" for f in self.verdict["findings"])
        return f"{self.verdict['status']}: {', '.join(causes)}".removesuffix(": ")


def _nvidia_libraries(paths: set[str]) -> set[str]:
    return {path for path in paths if _NVIDIA.match(os.path.basename(path))}
