"""Whether a distribution's files are whole and its own."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpufleet_compat.addon import Addon, has_gpu_code, links_cuda
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.reinstalling import install_again
from gpufleet_compat.model.findings import finding
from gpufleet_compat.model.status import Status, rank
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import AlteredFile, CompiledModule, Distribution, Library
from gpufleet_proto.verdicts_pb2 import Finding


def files_are_whole(addon: Addon) -> Iterator[Finding]:
    damaged = [f for f in addon.distribution.altered_files if not f.HasField("written_by")]
    if not damaged:
        return
    costs = {file.path: _cost_of(addon, file) for file in damaged}
    damaged.sort(key=lambda file: rank(costs[file.path]))
    worst, status = damaged[0], costs[damaged[0].path]
    how = "is cut short" if worst.cut_short else "is gone"
    unused = " No import was seen to need it." if status == "ok" else ""
    advice = "Make sure that the disk has room, and install" if worst.cut_short else "Install"
    yield finding(
        status,
        "package-conflict",
        f"{addon.title} is damaged: {_name_of(worst)} {how}.{unused}",
        evidence=map(_described, damaged),
        symptom=_symptom(addon, worst),
        fix=install_again(addon, f"{advice} it again."),
        distribution=addon.name,
    )


def files_are_its_own(addon: Addon) -> Iterator[Finding]:
    """Report files that another distribution has written over.

    Only a build for the CPU is a fault in itself. Other rules judge the files that are there.
    """
    overwritten = [f for f in addon.distribution.altered_files if f.HasField("written_by")]
    loaded = [file for file in overwritten if _cost_of(addon, file) != "ok"]
    is_for_gpu = addon.uses_cuda or re.search(r"-(?:gpu|cu(?:da)?\d)|^nvidia-", addon.name)
    if not (loaded and is_for_gpu and addon.host_has_gpu):
        return
    writer = loaded[0].written_by
    summary = f"{writer.name} {writer.version} has written over the files of {addon.title}"
    evidence = [f"{file.path} is now the file of {file.written_by.name}." for file in loaded]
    modules = [
        m for d in addon.site.distributions if d.package.name == writer.name for m in d.modules
    ]
    has_gpu_name = re.search(r"-(?:gpu|cu(?:da)?\d)|^nvidia-", writer.name)
    # Removing the writer takes the shared files with it.
    advice = f"Keep only {addon.name}: remove {writer.name}, and install {addon.name} again."
    fix = install_again(addon, advice, steps.uninstall(writer.name))
    if has_gpu_name or any(has_gpu_code(module) or links_cuda(module) for module in modules):
        fix = replace(fix, advice=f"If it fails: {advice[0].lower()}{advice[1:]}")
        symptom = "None is known: the files that are there were judged."
        yield finding(
            "ok",
            "package-conflict",
            f"{summary}.",
            evidence=evidence,
            symptom=symptom,
            fix=fix,
            distribution=addon.name,
        )
    else:
        yield finding(
            "broken",
            "package-conflict",
            f"{summary}, and has no GPU support.",
            evidence=evidence,
            symptom="It runs on the CPU, or says that CUDA is not available.",
            fix=fix,
            distribution=addon.name,
        )


def _cost_of(addon: Addon, file: AlteredFile) -> Status:
    """Return what it means to be without this file."""
    library = Library(name=_name_of(file), path=file.path)
    intact = Distribution()
    intact.CopyFrom(addon.distribution)
    intact.modules.append(CompiledModule(library=library, use=file.use))
    selected = replace(addon, distribution=intact).selection.loaded
    if own := next((one for one in selected if one.module.library.path == file.path), None):
        return own.status
    if addon.stack and addon.stack.build.uses_cuda:
        process = addon.stack.load.process
        opened = (one.library for one in process.loaded.values())
        is_opened = any(paths.key(o.real_path or o.path) == paths.key(file.path) for o in opened)
        if is_opened or library.name in process.missing:
            return "broken"
    # A library may be deleted on purpose, to save room, but none is cut short on purpose.
    is_chosen_otherwise = bool(selected) and not addon.is_framework
    if file.use == CompiledModule.GUARDED or (file.cut_short and not is_chosen_otherwise):
        return "degraded"
    return "ok"


def _name_of(file: AlteredFile) -> str:
    return re.split(r"[/\\]", file.path)[-1]


def _described(file: AlteredFile) -> str:
    if not file.HasField("bytes"):
        return f"{file.path} is in its record, and is not there."
    if not file.recorded_bytes:
        return f"{file.path} ends after {file.bytes:,} bytes, before its headers say."
    return f"{file.path} has {file.bytes:,} of its {file.recorded_bytes:,} bytes."


def _symptom(addon: Addon, file: AlteredFile) -> str:
    name = _name_of(file)
    if name.endswith(".py"):
        return (
            "SyntaxError or ImportError" if file.cut_short else "ModuleNotFoundError or ImportError"
        )
    if addon.os == "windows":
        why = "is not a valid Win32 application" if file.cut_short else "could not be found"
        return f"DLL load failed: {name} {why}"
    if file.cut_short:
        return f"Bus error (core dumped), or {name}: file too short"
    return f"{name}: cannot open shared object file, or ModuleNotFoundError"
