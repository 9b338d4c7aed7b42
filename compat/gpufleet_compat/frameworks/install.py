"""One installed copy of a framework."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpufleet_compat.model.launches import Imports
from gpufleet_proto.facts_pb2 import Build, Environment, Package


@dataclass
class Install:
    """One framework as one launch of one environment would import it."""

    environment: Environment
    imports: Imports
    build: Build
    os: str
    conda_package: Package | None = None

    def __post_init__(self) -> None:
        distribution = self.build.distribution
        record = self.imports.package(distribution)
        names = {distribution, f"{distribution}-base", f"py{self.build.framework}"}
        if not record or record.installer not in ("pip", "uv"):
            by_conda = [p for p in self.environment.conda_packages if p.name in names]
            # conda has cupy in cupy-core, and onnxruntime-gpu in onnxruntime.
            names = {distribution.removesuffix("-gpu"), f"{distribution}-core"}
            by_conda = by_conda or [p for p in self.environment.conda_packages if p.name in names]
            self.conda_package = by_conda[-1] if by_conda else None

    @property
    def is_described(self) -> bool:
        return self.environment.kind == "described"

    @property
    def wheel_tag(self) -> str:
        record = self.imports.package(self.build.distribution)
        return record.build if record else ""

    @property
    def is_x86_wheel(self) -> bool:
        return not self.conda_package and "aarch64" not in self.wheel_tag

    @property
    def is_published_wheel(self) -> bool:
        """Whether PyPI may have served it. PyPI refuses a plain linux tag."""
        return self.is_x86_wheel and not self.wheel_tag.startswith("linux_")

    @property
    def requirements(self) -> Sequence[str]:
        record = self.conda_package or self.imports.package(self.build.distribution)
        return record.requires if record else ()


@dataclass(frozen=True)
class Conflict:
    """Installed packages with which a framework cannot be imported, and what pip must do."""

    summary: str
    evidence: str
    # None where the facts leave open whether it fails.
    symptom: str | None
    advice: str
    install: Sequence[str]
    uninstall: Sequence[str] = ()
