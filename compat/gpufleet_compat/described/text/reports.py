"""Reads what nvidia-smi, PyTorch's collect_env and JAX's print_environment_info print."""

import re
from dataclasses import replace

from gpufleet_compat.catalogue.data_files import json_file
from gpufleet_compat.catalogue.gpu_names import find_model
from gpufleet_compat.described.text.package_lines import StackText
from gpufleet_compat.described.text.pip_lists import read_list
from gpufleet_compat.described.text.source import Source

_MAX_GPUS = 64
_TORCH = re.compile(r"(?m)^[ \t]*PyTorch version *: *(\S+)")
_JAX = re.compile(r"(?m)^[ \t]*jax: +(\d\S*)\s+jaxlib: +(\d\S*)\s+numpy: +(\d\S*)")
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
    return any(pattern.search(text) for pattern in (_TORCH, _JAX, _SMI))


def read_report(source: Source) -> StackText:
    text = source.text
    stack = StackText(source.name)
    if torch := _TORCH.search(text):
        _add_collect_env(stack, text, torch[1])
    elif jax := _JAX.search(text):
        _add_jax(stack, text, *jax.groups())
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


def _add_collect_env(stack: StackText, text: str, version: str) -> None:
    listed = re.findall(r"(?m)^[ \t]*\[pip3?\] +([\w.-]+)==(\S+)", text)
    conda = re.search(r"(?m)^[ \t]*\[conda\] +(pytorch +(\S+) +(?!pypi)\S+)", text)
    built_for = re.search(r"CUDA used to build PyTorch *: *(?:(\d+)\.(\d+)|(None))", text)
    if conda and "+" not in version and version.startswith(conda[2]):
        stack.lines.conda_packages.append(conda[1])
    elif version[0].isdigit():
        if built_for and "+" not in version:
            version += "+cpu" if built_for[3] else f"+cu{built_for[1]}{built_for[2]}"
        stack.lines.packages.append(f"torch=={version}")
    else:
        stack.lines.add_unread("PyTorch, which the report could not import")
    stack.lines.packages += [f"{name}=={release}" for name, release in listed if name != "torch"]
    if re.search(r"(?:Is )?CUDA available *: *False", text) and not (built_for and built_for[3]):
        stack.doubts.append("The report says that CUDA is not available to PyTorch.")


def _add_jax(stack: StackText, text: str, jax: str, jaxlib: str, numpy: str) -> None:
    devices = re.search(r"(?m)^[ \t]*(?:jax\.devices|device info).*", text)
    stack.lines.packages += [f"jaxlib=={jaxlib}", f"numpy=={numpy}"]
    if devices and re.search(r"(?i)gpu|cuda|nvidia|tesla|quadro", devices[0]):
        stack.lines.packages.append(f"jax[cuda]=={jax}")
        stack.assumed.append("JAX lists a GPU, so it is taken to be that release's CUDA build.")
    else:
        stack.lines.packages.append(f"jax=={jax}")
        stack.doubts.append("JAX lists no GPU, and the report does not say which build it is.")
