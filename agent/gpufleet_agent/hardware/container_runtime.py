"""What the host has for giving containers its GPUs: NVIDIA's toolkit, and CDI specs."""

import json
import os
import re
import sys
from typing import Any

from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import CdiSpec, ContainerRuntime

_HOOK = "nvidia-container-runtime-hook"
_PROGRAMS = (_HOOK, "nvidia-container-runtime", "nvidia-container-cli", "nvidia-ctk", "enroot")
# The last two are where NVIDIA's GPU operator and Docker's snap keep the toolkit.
_PROGRAM_FOLDERS = (
    *("/usr/bin", "/usr/local/bin", "/usr/sbin", "/run/current-system/sw/bin"),
    *("/usr/local/nvidia/toolkit", "/snap/docker/current/usr/bin"),
)
_OCI_HOOK_FOLDERS = ("/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d")
_REFRESH_UNIT = "/etc/systemd/system/multi-user.target.wants/nvidia-cdi-refresh.service"
_REFRESH_SETTINGS = "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"
_DOCKER_PACKAGE = re.compile(
    rb"^Package: (?:docker-ce|docker\.io|moby-engine)\nStatus: \w+ ok installed\n"
    rb"(?:.+\n)*?Version: (?:\d+:)?(\d+(?:\.\d+)+)",
    re.MULTILINE,
)
_MAX_SPECS_IN_FOLDER = 32
_MAX_LISTED = 256
_MAX_DPKG_BYTES = 64 << 20


def read_container_runtime(root: str) -> ContainerRuntime:
    if sys.platform == "win32":
        return ContainerRuntime(probe=files.absent())
    settings = files.read_text_or_empty(f"{root}/etc/nvidia-container-runtime/config.toml")
    hooks = (path for folder in _OCI_HOOK_FOLDERS for path in files.paths_in(root + folder))
    runtime = ContainerRuntime(
        probe=files.read(),
        programs=[
            name
            for name in _PROGRAMS
            if any(_exists(root, f"{folder}/{name}") for folder in _PROGRAM_FOLDERS)
        ],
        has_oci_hook=any("nvidia-container-" in files.read_text_or_empty(path) for path in hooks),
        disables_require=bool(re.search(r"^\s*disable-require\s*=\s*true\b", settings, re.M)),
    )
    if _HOOK in runtime.programs and (version := _docker_version(root)):
        runtime.docker_version = version
    # /var/run is an absolute link, which would lead out of a mounted host's root.
    at_run_time = "/run/cdi" if os.path.islink(f"{root}/var/run") else "/var/run/cdi"
    regenerated = _regenerated_spec(root)
    for folder, shown in (("/etc/cdi", "/etc/cdi"), (at_run_time, "/var/run/cdi")):
        try:
            names = [n for n in files.names_in(root + folder) if n.endswith((".yaml", ".json"))]
        except OSError as error:
            runtime.probe.CopyFrom(files.unreadable(error))
            continue
        for name in names[:_MAX_SPECS_IN_FOLDER]:
            if spec := _read_spec(root, f"{folder}/{name}"):
                spec.path = f"{shown}/{name}"
                spec.is_regenerated = spec.path.removeprefix("/var") == regenerated
                runtime.cdi_specs.append(spec)
    return runtime


def _exists(root: str, path: str) -> bool:
    """Return False only if it is certainly gone. A mounted host's links cannot be followed."""
    is_absent = files.record_fingerprint(root + path) == files.ABSENT
    if is_absent and root and path.startswith("/var/run/"):
        return _exists(root, path.removeprefix("/var"))
    return not is_absent or bool(root and os.path.islink(root + path))


def _docker_version(root: str) -> str | None:
    # dpkg's list changes with every package, so Docker's own file stands for it.
    if not files.exists(f"{root}/usr/bin/dockerd"):
        return None
    try:
        installed = files.read_start(f"{root}/var/lib/dpkg/status", _MAX_DPKG_BYTES)
    except OSError:
        return None
    match = _DOCKER_PACKAGE.search(installed)
    return match[1].decode() if match else None


def _regenerated_spec(root: str) -> str | None:
    """Return the file that the toolkit's unit writes at each boot, less any leading /var."""
    if not _exists(root, _REFRESH_UNIT):
        return None
    settings = files.read_text_or_empty(root + _REFRESH_SETTINGS)
    chosen = re.findall(r"""^\s*NVIDIA_CTK_CDI_OUTPUT_FILE_PATH=["']?([^"'\s]+)""", settings, re.M)
    return str(chosen[-1]).removeprefix("/var") if chosen else "/run/cdi/nvidia.yaml"


def _read_spec(root: str, path: str) -> CdiSpec | None:
    """Return None for another vendor's spec."""
    import yaml

    is_nvidias = "nvidia" in os.path.basename(path)
    try:
        if (text := files.read_text(root + path)) is None:
            return None
        is_nvidias = "nvidia.com/gpu" in text or (is_nvidias and "kind" not in text)
        if not is_nvidias:
            return None
        content = json.loads(text) if path.endswith(".json") else yaml.load(text, yaml.BaseLoader)
        return _spec_from(root, content) if content["kind"] == "nvidia.com/gpu" else None
    except OSError as error:
        probe = files.unreadable(error)
    except (yaml.YAMLError, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        probe = files.unreadable("It is not a valid CDI spec")
    return CdiSpec(probe=probe) if is_nvidias else None


def _spec_from(root: str, content: dict[str, Any]) -> CdiSpec:
    devices = content["devices"][:_MAX_LISTED]
    edits = [part.get("containerEdits") or {} for part in (content, *devices)]
    hooks = [hook for edit in edits for hook in edit.get("hooks") or ()]
    # Device nodes are left out: the driver makes some only when they are first used.
    mounted = (mount["hostPath"] for edit in edits for mount in edit.get("mounts") or ())
    named = dict.fromkeys([*mounted, *(hook["path"] for hook in hooks)])
    paths = [path for path in named if path.startswith("/")][:_MAX_LISTED]
    return CdiSpec(
        probe=files.read(),
        devices=[str(device["name"]) for device in devices],
        libcuda=next((path for path in paths if "/libcuda.so." in path), None),
        missing_files=[path for path in paths if not _exists(root, path)],
        enables_cuda_compat=any("enable-cuda-compat" in (hook.get("args") or ()) for hook in hooks),
    )
