"""Looks up GPU models by the names that people type."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from gpufleet_compat.catalogue.data_files import json_file
from gpufleet_proto.errors import InputError

# What nvidia-smi -L prints around a name, and the slices of a shared card.
_AROUND = r"^gpu ?\d+:|\(uuid.*|\bmig \d.*|-\d{1,2}[abcq]$"
_BRANDS = (
    r"\b(?:nvidia|corporation|graphics?|card|gpu|generation|asus|msi|evga|gigabyte|zotac|pny|palit)\b"
    r"|ge ?force|tesla|quadro|\bgrid\b|\((?:tm|r)\)|^\d+ ?x |\bx ?\d$"
)
_TRIM = (
    r"\b\d+ ?(?:g|[gm]i?b)\b|(?<=ti)\d+ ?gb?\b"
    r"|with max-q design|max-?q|laptop|mobile|notebook|founders|edition|\boc\b"
    r"|pcie?|sxm\d?|hbm\de?|\(rev \w+\)|\blhr\b|workstation|server"
    r"|\b(?:kepler|maxwell|pascal|volta|turing|ampere|lovelace|hopper|blackwell)\b"
    r"|\b(?:g?ddr\dx?|vram|memory|with|tensor core)\b"
)


@dataclass(frozen=True)
class Model:
    name: str
    # More than one where the name was sold with different chips.
    capabilities: tuple[str, ...]


def _exact(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", re.sub(_BRANDS, " ", name.lower()))


def _without_trim(name: str) -> str:
    return _exact(re.sub(_TRIM, " ", name.lower()))


def _without_series(name: str) -> str:
    return re.sub(r"^(?:[gr]tx|gts?)", "", _without_trim(name))


@cache
def _index(key: Callable[[str], str]) -> dict[str, list[Model]]:
    index: dict[str, list[Model]] = {}
    for row in json_file("gpu-names.json")["gpu_names"]["rows"]:
        for name in row["names"]:
            index.setdefault(key(name), []).append(Model(name, tuple(row["capabilities"])))
    return index


def _seriesless_geforce(name: str) -> str:
    """Return the key of a GeForce with no series, as people call a 940MX a GT 940MX."""
    return _without_trim(name) if re.match(r"GeForce (\d|MX)", name) else ""


def find_model(typed: str) -> Model | None:
    # lspci puts the chip first and the model in brackets.
    name = re.sub(r".*\[(.+)\].*", r"\1", typed[:200])
    name = re.sub(_AROUND, "", name.strip(), flags=re.IGNORECASE)
    name = re.sub(r"(?<=[24]0[678]0)s\b", " super", name, flags=re.IGNORECASE)
    lookups = [
        (_exact, _exact),
        (_without_trim, _without_trim),
        (_without_series, _without_trim),
        (_seriesless_geforce, _without_series),
    ]
    for key, typed_key in lookups:
        if typed_key(name) and (models := _index(key).get(typed_key(name))):
            capabilities = tuple(sorted({cap for model in models for cap in model.capabilities}))
            return Model(min((model.name for model in models), key=len), capabilities)
    return None


def nearest_models(typed: str) -> list[str]:
    index = _index(_without_trim)
    close = get_close_matches(_without_trim(typed[:200]), index, n=4, cutoff=0.5)
    return [min((model.name for model in index[key]), key=len) for key in close]


def model_named(typed: str) -> Model:
    if model := find_model(typed):
        return model
    nearest = ", ".join(nearest_models(typed))
    hint = f"The nearest are: {nearest}. If it is none of these, give" if nearest else "Give"
    raise InputError(
        f"No NVIDIA GPU is known as '{typed[:200]}'. {hint} its compute capability too."
    )
