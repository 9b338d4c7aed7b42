"""The wording of a library that does not load, with the loader's own error."""

import re
from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes.linking import (
    Importer,
    for_missing_library,
    for_missing_symbol,
    is_cuda_library,
    is_system_library,
    is_version_of_system,
)
from gpufleet_compat.loader.glibc import LIBRARY_PATH, PRELOAD, LoadedLibrary
from gpufleet_compat.loader.linking import LinkFault
from gpufleet_compat.model.findings import TRY_IT, Fix, finding, unknown
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.status import Cause, Status
from gpufleet_compat.model.versions import release_tuple
from gpufleet_compat.rules.evidence import RUN_IT, listed
from gpufleet_proto.facts_pb2 import Symbol
from gpufleet_proto.verdicts_pb2 import Finding

_MAX_LISTED = 3
_MAX_NAME_IN_SUMMARY = 80


def link_finding(
    importer: Importer,
    faults: list[LinkFault],
    status: Status,
    symptom: str = "",
    fix: Fix | None = None,
) -> Finding:
    """Return the finding for one failed `dlopen`. `symptom` is what hides the loader's error."""
    fault = faults[0]
    if fault.missing:
        names = [each.missing for each in faults]
        cause = _cause_of_missing(importer, fault.missing)
        problem = f"needs {listed(names)}, which the loader cannot find"
        evidence = list(_where_it_looked(importer, faults))
        fix = fix or for_missing_library(importer, fault)
    elif fault.symbol is not None:
        # The fix must reach the newest of the versions that it lacks.
        alike = [f.symbol for f in faults if f.symbol and f.provider is fault.provider]
        newest = max(alike, key=_newness) if not fault.symbol.name else fault.symbol
        cause = _cause_of_symbol(fault, newest)
        problem = _lacks(importer, fault, newest)
        evidence = list(_about_symbol(importer, faults, newest))
        fix = fix or for_missing_symbol(importer, fault, newest)
    else:
        summary = f"{fault.user.name}, which {importer.title} loads, could not be read."
        return unknown(summary, f"{fault.doubts[0]}.", fix=TRY_IT)
    summary = f"{importer.title} cannot load {fault.opened.library.name}: it {problem}."
    if fault.doubts:
        reasons = (f"{text[0].upper()}{text[1:]}." for text in fault.doubts if text)
        summary = summary.replace("cannot load", "may fail to load", 1)
        return unknown(summary, *evidence, *reasons, cause=cause, fix=RUN_IT)
    error = _loader_error(importer, fault)
    if symptom:
        evidence.append(f"The loader's error is: {error}")
    elif status == "degraded":
        symptom = f"It runs without its compiled kernels. The error that it hides: {error}"
    # ctypes opens the libraries, and Python the extension modules.
    raised = "OSError" if fault.opened.library.name.startswith("lib") else "ImportError"
    found = finding(
        status, cause, summary, evidence=evidence, symptom=symptom or f"{raised}: {error}", fix=fix
    )
    if importer.is_framework and fault.provider and fault.provider.library.package.name:
        found.distribution = fault.provider.library.package.name
    return found


def _loader_error(importer: Importer, fault: LinkFault) -> str:
    symbol = fault.symbol
    if importer.os == "windows":
        what = "module" if fault.missing else "procedure"
        module = fault.opened.library.name.partition(".")[0]
        return f"DLL load failed while importing {module}: The specified {what} could not be found."
    if symbol is None:
        return f"{fault.missing}: cannot open shared object file: No such file or directory"
    if not symbol.name:
        path = fault.provider.library.path if fault.provider else symbol.library
        return f"{path}: version `{symbol.version}' not found (required by {fault.user.path})"
    version = f", version {symbol.version}" if symbol.version else ""
    return f"{fault.user.path}: undefined symbol: {symbol.name}{version}"


def _cause_of_missing(importer: Importer, name: str) -> Cause:
    if is_cuda_library(name):
        return "cudnn-missing" if nvidia.is_cudnn(name) else "cuda-missing"
    is_of_package = importer.framework_of(name) or not is_system_library(name)
    return "package-conflict" if is_of_package else "system-library"


def _cause_of_symbol(fault: LinkFault, symbol: Symbol) -> Cause:
    name = fault.provider.library.name if fault.provider else ""
    if is_cuda_library(name):
        return "cudnn-mismatch" if nvidia.is_cudnn(name) else "cuda-missing"
    if is_version_of_system(symbol) or (name and is_system_library(name, strictly=True)):
        return "system-library"
    return "package-conflict"


def _newness(symbol: Symbol) -> tuple[bool, tuple[int, ...]]:
    family, _, number = symbol.version.rpartition("_")
    return family in ("GLIBC", "GLIBCXX"), release_tuple(number)


def _lacks(importer: Importer, fault: LinkFault, symbol: Symbol) -> str:
    what = _readable(symbol.name) or symbol.version
    if importer.stack and importer.takes_from_framework(fault, symbol):
        return f"was built for another {importer.stack.framework.title}, and needs {what}"
    if fault.provider:
        return f"needs {what}, which this {fault.provider.library.name} lacks"
    return f"needs {what}, which no loaded library has"


def _readable(name: str) -> str:
    """Return a C++ symbol's name without its arguments, such as at::_ops::zeros::call."""
    parts, rest = [], re.sub(r"^_Z(?:T[VIS])?N?K?", "", name)
    while name.startswith("_Z") and (length := re.match(r"[1-9]\d{0,2}", rest)):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:] if re.match(r"_Z(?:T[VIS])?N", name) else ""
    return ("::".join(parts) or name)[:_MAX_NAME_IN_SUMMARY]


def _about_symbol(importer: Importer, faults: list[LinkFault], symbol: Symbol) -> Iterator[str]:
    fault = faults[0]
    count = sum(1 + f.symbol.others for f in faults if f.symbol and f.symbol.name) - 1
    more = f", and {count} more that {'is' if count == 1 else 'are'} not there" if count > 0 else ""
    yield f"{fault.user.path} needs {symbol.name or symbol.version}{more if symbol.name else ''}."
    if fault.provider:
        yield _choice(importer, fault.provider)
    if importer.stack and importer.takes_from_framework(fault, symbol):
        yield f"{importer.stack.title} does not export it."
        for required in parse_requirements(importer.requires):
            if required.name == importer.stack.framework.name and required.specifier:
                yield f"{importer.title} declares {required.name}{required.specifier}."
        if abi := _string_abi(symbol.name):
            yield (
                f"It names std::string in {abi}, so the two may differ in "
                "_GLIBCXX_USE_CXX11_ABI as well as in release."
            )
    for path in symbol.defined_in[:_MAX_LISTED]:
        yield f"{path} has it, but is not loaded for it."


def _string_abi(name: str) -> str:
    if re.search(r"St7__cxx11|B5cxx11", name):
        return "the C++11 ABI"
    return "the ABI from before C++11" if re.search(r"(?:[RPKE]|\d_?)Ss", name) else ""


def _choice(importer: Importer, loaded: LoadedLibrary) -> str:
    library = loaded.library
    package = f"{library.package.name} {library.package.version}".strip()
    text = f"The loader picks {library.path}{f' ({package})' if package else ''} by {loaded.via}"
    if loaded.via == LIBRARY_PATH:
        text += f", set by {importer.launch.origin_of(LIBRARY_PATH, loaded.folder)}"
    elif loaded.via == PRELOAD:
        text += f", set by {importer.launch.last_to_set(PRELOAD)}"
    first = loaded.needed_by.library.name if loaded.needed_by else ""
    return f"{text}, when {first} first asks for it." if first else f"{text}."


def _where_it_looked(importer: Importer, faults: list[LinkFault]) -> Iterator[str]:
    fault = faults[0]
    yield f"{fault.user.path} needs {fault.missing}."
    if len(faults) > 1:
        yield f"Not found: {', '.join(each.missing for each in faults)}."
    files = importer.process.files
    for _, copy in files.copies(fault.missing)[:_MAX_LISTED]:
        yield f"There is {copy.path}, but the loader does not look there."
    plain = nvidia.library_of(fault.missing)
    for name, loaded in importer.process.loaded.items():
        if nvidia.library_of(name) == plain and loaded.library.path:
            yield f"There is {loaded.library.path}, but it asks for that exact name."
            break
    if importer.stack and importer.framework_of(fault.missing) and not importer.is_framework:
        yield f"{importer.stack.title} does not load a library of that name."
