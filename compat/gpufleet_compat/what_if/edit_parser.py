"""Validates and normalises an Edit, for the command, the page and the apt hook."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.gpu_names import find_model, nearest_models
from gpufleet_compat.described.description import NONE, version_of
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.known_releases import catalogue_hint
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.model.versions import prefix_matches, release_tuple
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit
from gpufleet_proto.text import abridged

# The fields that take one value.
SINGLE_FIELDS = (
    *("driver", "module", "gpu", "cuda", "remove_cuda", "cudnn", "remove_cudnn"),
    *("default_module", "remove_module"),
)
MODULES = ("open", "proprietary", NONE)

_VERSION_TITLES = {"driver": "Driver", "cuda": "CUDA", "cudnn": "cuDNN"}


class FieldError(InputError):
    """A bad value. Its message names the flag; a form shows `problem` under its own label."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"--{field.replace('_', '-')}: {problem}")
        self.field, self.problem = field, problem


@contextmanager
def errors_in_field(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FieldError(field, str(error)) from None


@dataclass
class ParsedEdit:
    # With its values normalised.
    edit: Edit
    # A sentence for each part of the change.
    assumed: list[str] = field(default_factory=list)
    # Versions that may be real, but that the catalogue cannot vouch for.
    uncatalogued: list[FieldError] = field(default_factory=list)
    # The frameworks that its packages name.
    frameworks: set[str] = field(default_factory=set)
    packages_not_judged: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def parse_edit(typed: Edit) -> ParsedEdit:
    """Return the normalised edit and its assumptions. Raise FieldError if it is invalid."""
    parsed = ParsedEdit(Edit.FromString(typed.SerializeToString()))
    for name in filter(typed.HasField, SINGLE_FIELDS):
        with errors_in_field(name):
            setattr(parsed.edit, name, _normalised(name, getattr(typed, name).strip()))
    edit = parsed.edit
    if edit.driver == NONE and edit.module:
        raise FieldError("module", "With the driver removed, there is none to choose.")
    parsed.assumed += _host_changes(edit)
    parsed.uncatalogued += _uncatalogued(edit, typed)
    if not all(pattern.strip() for pattern in edit.environments):
        raise FieldError("environment", "It is empty. Give a name, a path or a pattern.")
    if edit.packages or edit.conda_packages:
        with errors_in_field("packages"):
            _add_packages(parsed)
    elif edit.environments:
        raise FieldError("environment", "It says where packages would go. Name some packages too.")
    elif edit.constraints:
        raise FieldError("packages", "Constraints install nothing. Name some packages too.")
    return parsed


def _normalised(name: str, value: str) -> str:
    if not value:
        raise InputError("It is given with no value. Give one, or leave it out.")
    if name == "gpu":
        return _gpu_name(value)
    if name.endswith("_module"):
        pattern = r"\w[\w.+/-]{0,200}" + ("/[\\w.+-]+" if name == "default_module" else "")
        if not re.fullmatch(pattern, value):
            raise InputError(f"'{value[:80]}' is no module's full name. Write it like CUDA/12.4.0.")
        return value.removesuffix(".lua")
    if name == "module":
        if value.lower() not in MODULES:
            raise InputError(f"There is no module '{value[:80]}'. Give {', '.join(MODULES)}.")
        return value.lower()
    version = version_of(name.removeprefix("remove_"), value)
    if version == NONE and name != "driver":
        raise InputError("'none' is not a version. To take one away, name the version to remove.")
    if name == "cuda" and len(release_tuple(version)) == 1:
        return next(
            (cuda for cuda in reversed(nvidia.toolkits()) if prefix_matches(cuda, version)), version
        )
    return version


def _gpu_name(typed: str) -> str:
    model = find_model(typed)
    if not model:
        nearest = ", ".join(nearest_models(typed))
        hint = f"The nearest are: {nearest}." if nearest else "Write it like RTX 5090."
        raise InputError(f"No NVIDIA GPU is known as '{typed[:200]}'. {hint}")
    if len(model.capabilities) > 1:
        raise InputError(f"{model.name} was sold with different chips. Name a model with just one.")
    return model.name


def _host_changes(edit: Edit) -> Iterator[str]:
    if edit.gpu:
        yield f"Every GPU is replaced with: {edit.gpu}."
    if edit.driver == NONE:
        yield "The driver is removed."
    elif edit.driver:
        latest = " (the latest of its branch)" if len(release_tuple(edit.driver)) == 1 else ""
        module = "" if edit.module else ", with the kernel module that suits the cards,"
        yield f"Driver {edit.driver}{latest} is installed{module} and the host is restarted."
    if edit.module:
        becomes = "removed" if edit.module == NONE else f"the {edit.module} one"
        yield f"The driver's kernel module is {becomes}, from the next restart."
    if edit.default_module:
        yield f"The environment module {edit.default_module} becomes the default of its name."
    if edit.remove_module:
        yield f"The environment module {edit.remove_module} is removed."
    if edit.remove_cuda:
        yield f"The host's CUDA {edit.remove_cuda} is removed."
    if edit.cuda:
        yield f"CUDA {edit.cuda} is installed as the host's default toolkit."
    if edit.remove_cudnn:
        yield f"The host's cuDNN {edit.remove_cudnn} is removed."
    if edit.cudnn:
        major, *rest = release_tuple(edit.cudnn)
        latest = "" if rest else " (its latest)"
        yield f"cuDNN {edit.cudnn}{latest} is installed on the host, over any cuDNN {major}."


def _uncatalogued(edit: Edit, typed: Edit) -> Iterator[FieldError]:
    for name, title in _VERSION_TITLES.items():
        version, given = getattr(edit, name), getattr(typed, name).strip()
        if version not in ("", NONE) and (known := catalogue_hint(name, version)):
            release = f"{title} {version}"
            release = release if given == version else f"'{given[:80]}', read as {release},"
            problem = f"{release} is not in the catalogue, so its effect cannot be told. {known}."
            yield FieldError(name, problem)


def _add_packages(parsed: ParsedEdit) -> None:
    edit = parsed.edit
    installation = resolve(PackageLines.of(edit))
    installation.require_installable()
    for build in installation.builds:
        if build.doubt:
            raise InputError(f"{build.doubt}, so its effect cannot be told.")
    parsed.frameworks = set(installation.frameworks)
    parsed.packages_not_judged += installation.not_judged
    parsed.doubts += installation.doubts
    if edit.environments:
        where = f"each environment called {' or '.join(edit.environments)}"
    else:
        having = " or ".join(sorted(parsed.frameworks)) or "a framework"
        where = f"each environment that has {having}"
    for tool, lines in (("conda", edit.conda_packages), ("pip", edit.packages)):
        if lines:
            parsed.assumed.append(f"{tool} installs {abridged(list(lines))} in {where}.")
    if others := [package.line for package in installation.packages.values() if package.version]:
        parsed.assumed.append(
            f"{abridged(others)}: taken to exist, and to work unless known to fail. "
            "The catalogue lists only the frameworks' releases."
        )
    if edit.constraints:
        parsed.assumed.append(f"pip keeps to the constraints {abridged(list(edit.constraints))}.")
