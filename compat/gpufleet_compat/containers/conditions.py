"""An image's NVIDIA_REQUIRE_* conditions, as nvidia-container-cli evaluates them.

A space means or, and a comma means and. Each term compares cuda, driver, arch or brand.
"""

import operator
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.versions import minor_of

_TERM = re.compile(r"(\w+)(<=|>=|!=|=|<|>)([^<>=!].*)")
_VERSION = re.compile(r"[0-9]{1,18}(?:\.[0-9]{1,18})*")
_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# The brands that NVML may give a card, by its name. The first match counts.
_BRANDS = [
    (r"TITAN", ("titan", "titanrtx", "geforce")),
    (r"GeForce|GTX|RTX \d0[5-9]0", ("geforce",)),
    (r"Quadro", ("quadro", "quadrortx")),
    (r"RTX", ("nvidia", "nvidiartx", "quadrortx")),
    (r"Tesla|\b(?:G?[BH]\d{2,3}|[AL]\d{1,3}|T4|[PV]100)[A-Z]?\b", ("tesla", "nvidia")),
    (r"", ("unknown", "nvidia", "tesla", "geforce", "quadro")),
]


def conditions_of(variables: Mapping[str, str]) -> dict[str, str]:
    """Return an image's conditions, by the variable that sets each."""
    if variables.get("NVIDIA_DISABLE_REQUIRE") in ("1", "t", "T", "true", "True", "TRUE"):
        return {}
    conditions = {
        name: value
        for name, value in sorted(variables.items())
        if name.startswith("NVIDIA_REQUIRE_") and not name.startswith("NVIDIA_REQUIRE_JETPACK")
    }
    cuda = minor_of(variables.get("CUDA_VERSION"))
    if cuda and not variables.get("NVIDIA_REQUIRE_CUDA"):
        conditions["CUDA_VERSION"] = f"cuda>={cuda}"
    return conditions


def newest_cuda(host_gpu: HostGpu) -> str | None:
    return host_gpu.driver.max_cuda_version or nvidia.newest_cuda(host_gpu.driver_version or "")


def is_met(condition: str, host_gpu: HostGpu) -> bool | None:
    """Return None if that depends on what is not known. Raises ValueError if it is malformed."""
    brands = next(found for names, found in _BRANDS if re.search(names, host_gpu.gpu_name, re.I))
    answers = {_evaluate(condition, host_gpu, brand) for brand in brands}
    return answers.pop() if len(answers) == 1 else None


def _evaluate(condition: str, host_gpu: HostGpu, brand: str) -> bool | None:
    alternatives = [part.split(",") for part in condition.split(" ") if part] or [[]]
    every = (_first((_holds(t, host_gpu, brand) for t in ts if t), False) for ts in alternatives)
    return _first(every, True)


def _first(answers: Iterable[bool | None], deciding: bool) -> bool | None:
    """Stop at the deciding answer, as `any` does for True and `all` for False."""
    otherwise: bool | None = not deciding
    for answer in answers:
        if answer is deciding:
            return deciding
        if answer is None:
            otherwise = None
    return otherwise


def _holds(term: str, host_gpu: HostGpu, brand: str) -> bool | None:
    name, sign, wanted = _parsed(term)
    if name == "brand":
        return bool(_OPERATORS[sign](brand, wanted))
    if name == "arch":
        return _compare(host_gpu.capability, sign, wanted)
    if name == "cuda" and host_gpu.driver.max_cuda_version:
        return _compare(host_gpu.driver.max_cuda_version, sign, wanted)
    question = _compare_cuda if name == "cuda" else _compare_driver
    return host_gpu.ask(question, host_gpu.driver_version or "", sign, wanted)


@lru_cache(maxsize=1024)
def _parsed(term: str) -> tuple[str, ...]:
    match = _TERM.fullmatch(term.lower())
    if not match or match[1] not in ("cuda", "driver", "arch", "brand"):
        raise ValueError(term)
    name, sign, wanted = match.groups()
    if not (sign in ("=", "!=") if name == "brand" else _VERSION.fullmatch(wanted)):
        raise ValueError(term)
    return name, sign, wanted


def _compare_cuda(driver: str, sign: str, wanted: str) -> bool | None:
    return _compare(nvidia.newest_cuda(driver), sign, wanted)


def _compare_driver(driver: str, sign: str, wanted: str) -> bool | None:
    # A plan may name only the branch, which stands for its latest release.
    return _compare(driver if "." in driver else f"{driver}.9999", sign, wanted)


def _compare(actual: str | None, sign: str, wanted: str) -> bool | None:
    if not actual or not _VERSION.fullmatch(actual):
        return None
    return bool(_OPERATORS[sign](_numbers(actual), _numbers(wanted)))


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.sub(r"(?:\.0+)+$", "", version).split(".")]
