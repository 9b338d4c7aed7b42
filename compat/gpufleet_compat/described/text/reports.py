"""Reads what nvidia-smi, PyTorch's collect_env and JAX's print_environment_info print."""

import re
from dataclasses import replace

from gpufleet_compat.catalogue.data_files import json_file
from gpufleet_compat.catalogue.gpu_names import find_model
from gpufleet_compat.described.text.pip_lists import read_list
from gpufleet_compat.described.text.source import Source
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.frameworks.reports import frameworks_report

_MAX_GPUS = 64
_SMI = re.compile(
    r"(?m)^[ \t]*(?:\| NVIDIA-SMI \d|GPU \d+: .*\(UUID|=+NVSMI LOG|(?:index, )?name, .*driver_v)"
)
_SMI_ROW = re.compile(
    r"(?m)^[ \t]*\| +\d+ +(\S.{0,60}?) +(?:On|Off|WDDM|TCC|MCDM) *\| *[0-9A-Fa-f]+:"
    r"|^[ \t]*(?:GPU models and configuration *: *)?GPU \d+: *([^(\n]+)"
    r"|^[ \t]*Product Name +: *(.+)"
)
_SMI_TABLE = re.compile(r"(?m)^[ \t]*(?:[|+].*|\w{3} \w{3} +\d+ [\d:]{8} \d{4}.*|.*nvidia-smi.*)")
_DRIVER = re.compile(r"(?i)(?:driver|KMD) version *: *(\d+\.[\d.]*\d)")


def is_report(text: str) -> bool:
    return bool(_SMI.search(text) or frameworks_report(text))


def read_report(source: Source) -> StackText:
    text = source.text
    stack = StackText(source.name)
    if report := frameworks_report(text):
        stack.lines.packages, stack.lines.conda_packages = report.packages, report.conda_packages
        stack.assumed, stack.doubts = report.assumed, report.doubts
    elif "| NVIDIA-SMI" in text:
        # People paste a list of packages with it.
        stack = read_list(replace(source, text=_SMI_TABLE.sub("", text)))
    stack.is_report = True
    names = ["".join(groups).strip() for groups in _SMI_ROW.findall(text)]
    drivers = _DRIVER.findall(text)
    if table := re.search(r"(?ms)^((?:index, )?name, [^\n]*driver_version[^\n]*)\n(.*)", text):
        rows = [
            dict(zip(table[1].split(", "), row.split(", "), strict=False))
            for row in table[2].split("\n")
            if ", " in row
        ]
        names += [row["name"] for row in rows]
        drivers += [row["driver_version"] for row in rows if "driver_version" in row]
    if drivers:
        stack.keys["driver"] = drivers[0]
    if "| NVIDIA-SMI" in text and not names:
        names = ["a GPU whose row is missing"]
    for name in dict.fromkeys(names[:_MAX_GPUS]):
        if keys := _gpu(name):
            stack.gpus.append(keys)
        else:
            stack.unknown_gpus.append(name[:80])
    if re.search(r"(?i)-microsoft-standard|WSL2", text):
        stack.keys["os"] = "wsl"
    elif re.search(r"\b(?:WDDM|TCC|MCDM)\b|OS *: *(?:Microsoft )?Windows|system='Windows'", text):
        stack.keys["os"] = "windows"
    elif re.search(r"Python platform *: *Linux|system='Linux'", text):
        stack.keys["os"] = "linux"
    if other := re.search(r"(?i)\b(?:aarch64|arm64|ppc64le|macOS|Darwin)\b", text):
        stack.lines.add_unread(f"builds for {other[0]}")
    if python := re.search(r"(?mi)^[ \t]*python(?: version)? *: *(\d\.\d+)", text):
        stack.keys["python"] = python[1]
    return stack


def _gpu(name: str) -> dict[str, str]:
    if not name.endswith("..."):
        return {"gpu": name} if find_model(name) else {}
    # nvidia-smi cuts long names. What is left may still settle the chip.
    start = _plain(name)
    capabilities = {
        capability
        for row in json_file("gpu-names.json")["gpu_names"]["rows"]
        if any(_plain(known).startswith(start) for known in row["names"])
        for capability in row["capabilities"]
    }
    if not capabilities and (model := find_model(re.sub(r"[ -][^ -]*$", "", name))):
        capabilities = {*model.capabilities}
    if len(capabilities) != 1:
        return {}
    return {"gpu": name, "compute_capability": capabilities.pop()}


def _plain(name: str) -> str:
    return re.sub(r"nvidia|\W", "", name.lower())
