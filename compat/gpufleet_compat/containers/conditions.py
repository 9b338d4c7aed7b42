"""An image's NVIDIA_REQUIRE_* conditions, as nvidia-container-cli evaluates them.

A space means or, and a comma means and. Each term compares cuda, driver, arch or brand.
"""

import operator
import re
from collections.abc import Iterable, Mapping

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
    driver = host_gpu.driver_version
    facts = {
        "cuda": newest_cuda(host_gpu),
        # A plan may name only the branch, which stands for its latest release.
        "driver": f"{driver}.9999" if driver and "." not in driver else driver,
        "arch": host_gpu.capability,
    }
    brands = next(found for names, found in _BRANDS if re.search(names, host_gpu.gpu_name, re.I))
    answers = {_evaluate(condition, facts | {"brand": brand}) for brand in brands}
    return answers.pop() if len(answers) == 1 else None


def _evaluate(condition: str, facts: Mapping[str, str | None]) -> bool | None:
    alternatives = [part.split(",") for part in condition.split(" ") if part] or [[]]
    every = (_first((_holds(t, facts) for t in terms if t), False) for terms in alternatives)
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


def _holds(term: str, facts: Mapping[str, str | None]) -> bool | None:
    match = _TERM.fullmatch(term.lower())
    if not match or match[1] not in facts:
        raise ValueError(term)
    name, sign, wanted = match.groups()
    if not (sign in ("=", "!=") if name == "brand" else _VERSION.fullmatch(wanted)):
        raise ValueError(term)
    actual = facts[name] or ""
    if name == "brand":
        return bool(_OPERATORS[sign](actual, wanted))
    if not _VERSION.fullmatch(actual):
        return None
    return bool(_OPERATORS[sign](_numbers(actual), _numbers(wanted)))


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.sub(r"(?:\.0+)+$", "", version).split(".")]
