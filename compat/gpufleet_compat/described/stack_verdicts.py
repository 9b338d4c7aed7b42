"""The verdicts on a parsed text: on each GPU that it names, with what reading it left open."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.described.description import describe
from gpufleet_compat.described.notices import add_findings
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.described.verdicts import judge_description
from gpufleet_compat.frameworks.images import Image
from gpufleet_compat.model.findings import Fix, finding, unknown
from gpufleet_compat.model.versions import is_older
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

# From this release on, NVIDIA's images make no exception for GeForce cards on older drivers.
_STRICT_SINCE = "12.5"


def judge_stack(
    texts: Sequence[StackText], flags: Mapping[str, Any] = {}, machine: Snapshot | None = None
) -> list[Verdict]:
    """Judge texts together. `flags` override their keys, and `machine` is the real hardware."""
    lines = sum((text.lines for text in texts), PackageLines())
    is_given = bool({"gpu", "compute_capability"} & flags.keys())
    gpus = [] if is_given else [gpu for text in texts for gpu in text.gpus]
    doubts = [
        unknown(doubt, fix=Fix("Run gpufleet check on that machine."))
        for text in texts
        for doubt in text.doubts
    ]
    doubts += [
        _unknown_gpu(name) for text in texts for name in ([] if is_given else text.unknown_gpus)
    ]
    is_new = any(text.lines and not (text.is_report or text.is_description) for text in texts)
    verdicts = []
    for gpu in gpus or [{}]:
        layers = [*(text.keys for text in texts), gpu, flags]
        layers += [{"os": machine.host.os}] if machine else []
        description = replace(describe(layers, lines), machine=machine, is_new=is_new)
        for verdict in judge_description(description):
            # What a report saw go wrong is no doubt once a cause has been found.
            open_points = doubts if verdict.status != "broken" else []
            add_findings(verdict, [*open_points, *findings_on_image(description.image, verdict)])
            verdict.assumed.extend(sentence for text in texts for sentence in text.assumed)
            verdicts.append(verdict)
    return verdicts


def findings_on_image(image: Image | None, verdict: Verdict) -> Iterator[Finding]:
    """Yield a finding if NVIDIA's container toolkit may refuse to start the image."""
    driver = verdict.driver_version
    runs = nvidia.newest_cuda(driver) if driver else None
    if not (image and image.demands_cuda and runs and is_older(runs, image.demands_cuda)):
        return
    evidence = f"It demands CUDA {image.demands_cuda}, and driver {driver} has CUDA {runs}."
    fix = Fix(f"Use an image for CUDA {runs} or older, or have the driver upgraded.")
    if "GeForce" in verdict.gpu and not is_older(image.demands_cuda, _STRICT_SINCE):
        yield finding(
            "broken",
            "driver-too-old",
            f"The container toolkit will not start {image.name} on this driver.",
            evidence=[evidence],
            symptom=f"requirement error: unsatisfied condition: cuda>={image.demands_cuda}",
            fix=fix,
        )
    else:
        summary = f"{image.name} starts on this driver only if it makes an exception for it."
        yield unknown(summary, evidence, cause="driver-too-old", fix=fix)


def _unknown_gpu(name: str) -> Finding:
    if "..." in name:
        advice = "Name it with --gpu. `nvidia-smi -L` prints the whole name."
        return unknown(f"The report cuts the GPU's name short: {name}", fix=Fix(advice))
    return unknown(f"The report's GPU was not recognised: {name}.", fix=Fix("Name it with --gpu."))
