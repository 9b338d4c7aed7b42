"""Fixes for an image: another tag, or lines for its Dockerfile. None is ever carried out."""

from dataclasses import replace

from gpufleet_compat.containers.conditions import newest_cuda
from gpufleet_compat.containers.injection import LIBCUDA
from gpufleet_compat.fixes import quoting, shell
from gpufleet_compat.fixes.driver import install_driver
from gpufleet_compat.frameworks.images import with_older_cuda
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import TRY_IT, Fix, advice_of, fix_of
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment, Image, Probe
from gpufleet_proto.verdicts_pb2 import Finding, Step, Verdict

_OTHER_DRIVER = " Or keep it:"
TRY_IMAGE = Fix("To be sure, start a container of it with the GPU, and try.")


def for_older_cuda(image: Image, host_gpu: HostGpu) -> Fix:
    cuda = newest_cuda(host_gpu)
    tag = with_older_cuda(image.name, cuda) if cuda else ""
    which = (
        f"a tag, or a base image in its Dockerfile, for CUDA {cuda or 'as the driver has'} or older"
    )
    return Fix(f"Use {tag or which}. Or keep it: {install_driver(host_gpu, 'a newer driver')}")


def fix_in_image(finding: Finding, verdict: Verdict, environment: Environment) -> Fix:
    """Reword the fix that a rule gave as for an environment on the host."""
    image, fix = environment.image, fix_of(finding)
    libcuda = verdict.libraries.get(LIBCUDA, "")
    if environment.probe.state == Probe.UNREADABLE:
        return Fix("Pull, copy or build the image again, and let its owner read it.")
    if finding.status == "unknown":
        return TRY_IMAGE if fix.commands or TRY_IT.advice in fix.advice else fix
    if finding.cause == "driver-mismatch" and libcuda:
        folder = paths.parent(libcuda)
        doomed = ["-r", folder] if "compat" in folder.split("/") else [libcuda]
        advice = "Leave the driver's library to the host."
        return _in_dockerfile(image, advice, [f"RUN {quoting.line('linux', ['rm', *doomed])}"])
    if finding.cause == "driver-too-old" and not fix.steps and _OTHER_DRIVER not in fix.advice:
        advice = "Use a tag, or a base image and packages in its Dockerfile, for an older CUDA."
        return replace(fix, advice=f"{advice}{_OTHER_DRIVER} {fix.advice}")
    # These can only be mended on the host.
    is_stub = "/stubs" in libcuda
    if finding.cause.startswith("driver-") and not (fix.steps or is_stub):
        return fix
    lines = [line for step in fix.steps for line in _lines(environment, step)]
    lines = lines or [f"RUN {command.removeprefix('sudo ')}" for command in fix.commands]
    return _in_dockerfile(image, advice_of(finding), lines)


def _lines(environment: Environment, step: Step) -> list[str]:
    if step.action in ("set", "prepend"):
        return [shell.export_statement(step).replace("export", "ENV", 1)]
    return [f"RUN {line.removeprefix('sudo ')}" for line in shell.lines(environment, "linux", step)]


def _in_dockerfile(image: Image, advice: str, lines: list[str]) -> Fix:
    # The other way is the host's driver, which no Dockerfile changes.
    advice, *on_host = advice.partition(_OTHER_DRIVER)
    advice = f"{advice} Do that in the image's Dockerfile, and build it anew"
    if image.engine in ("apptainer", "enroot"):
        advice = f"{advice}; then convert it again"
    advice = "".join([f"{advice}.", *on_host])
    if not lines or not all(map(quoting.is_safe, lines)):
        return Fix(advice)
    lead = "For the Dockerfile:" if any(on_host) else "Add:"
    return Fix("\n".join([f"{advice} {lead}", *lines]))
