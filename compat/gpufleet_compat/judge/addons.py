"""The findings on the distributions that share one verdict."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from gpufleet_compat.addon import Addon, has_gpu_code
from gpufleet_compat.catalogue.addon_fit import FROM_CATALOGUE
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, unknown
from gpufleet_compat.model.launches import Imports
from gpufleet_compat.rules import ADDON_GPU_RULES, ADDON_IMPORT_RULES
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Finding


@dataclass(frozen=True)
class Addons:
    members: list[Addon]

    @cached_property
    def import_findings(self) -> list[Finding]:
        """What no GPU or driver changes, and so is worked out once for all of them."""
        return [found for addon in self.members for found in _named(addon, _on_import(addon))]

    def gpu_findings(self, host_gpu: HostGpu) -> list[Finding]:
        return [
            found
            for addon in self.members
            for rule in ADDON_GPU_RULES
            for found in _named(addon, host_gpu.findings(rule, addon))
        ]

    def checked(self, *, on_gpu: bool) -> list[str]:
        """Return what was examined of each distribution."""
        return [
            f"{addon.title}: {', '.join(_examined(addon, on_gpu))}"
            for addon in sorted(self.members, key=lambda addon: not addon.is_framework)
            if addon.distribution.probe.state == Probe.READ
        ]


def unread_sites(imports: Imports) -> list[Finding]:
    return [
        unknown(
            f"Not every package in {site.path} could be read.",
            site.distributions_probe.detail,
            cause="package-conflict",
            fix=TRY_IT,
        )
        for site in imports.sites
        if site.distributions_probe.state == Probe.UNREADABLE
    ]


def _on_import(addon: Addon) -> list[Finding]:
    findings = [found for rule in ADDON_IMPORT_RULES for found in rule(addon)]
    probe = addon.distribution.probe
    if probe.state == Probe.UNREADABLE:
        findings.append(unknown(f"{addon.title} could not be read.", probe.detail, fix=TRY_IT))
    return findings


def _named(addon: Addon, findings: Iterable[Finding]) -> list[Finding]:
    findings = list(findings)
    for found in findings:
        if not (found.distribution or addon.is_framework):
            found.distribution = addon.name
    return findings


def _examined(addon: Addon, on_gpu: bool) -> list[str]:
    if addon.is_described or addon.distribution.probe.detail == FROM_CATALOGUE:
        return ["catalogue"]
    modules = [loaded.module for loaded in (*addon.selection.loaded, *addon.candidates)]
    runs_cuda = bool(addon.is_framework and addon.stack and addon.stack.build.uses_cuda)
    compared = runs_cuda or any(m.library.symbols_probe.state == Probe.READ for m in modules)
    judged = modules if addon.stack else addon.modules
    parts = {
        "files": True,
        "imports": True,
        "libraries, symbols": compared,
        "NumPy ABI": any(module.HasField("numpy_major") for module in modules),
        "GPU code, driver": on_gpu and (runs_cuda or any(map(has_gpu_code, judged))),
    }
    return [part for part, was_examined in parts.items() if was_examined]
