"""A build made for another machine: one with no GPU, or with a newer processor."""

from dataclasses import replace

from gpufleet_compat.logs.signature import HIDES_GPU, Diagnosis, MatchedLog, Signature
from gpufleet_compat.model.findings import Fix


def _cpu_build(name: str, advice: str, *commands: str) -> Diagnosis:
    summary = f"This build of {name} has no CUDA support."
    return Diagnosis("cpu-build", summary, Fix(advice, commands), "cpu-only")


def _cpu_torch(log: MatchedLog) -> Diagnosis:
    diagnosis = _cpu_build(
        "PyTorch",
        "Replace it with a CUDA build from https://pytorch.org/get-started/locally/. "
        "On a machine with no NVIDIA GPU, make the program use the CPU.",
    )
    return replace(diagnosis, stack=log.stack() if log.context.release else None)


def _lacks_instructions(log: MatchedLog) -> Diagnosis:
    named = ", ".join(log.every("instructions")).upper()
    return Diagnosis(
        "cpu-instructions",
        f"The build uses instructions that this processor lacks{f': {named}' if named else ''}.",
        Fix(
            "Install a build made without them, from conda-forge or from source. In a virtual "
            "machine, pass the host's processor type through."
        ),
    )


def _bare_sigill(log: MatchedLog) -> Diagnosis | None:
    """Diagnose a shell's "Illegal instruction". Only case sets it apart from CUDA's message."""
    letters = ("".join(filter(str.isalpha, match.quote)) for match in log.matches)
    return _lacks_instructions(log) if any("Illegalinstruction" in q for q in letters) else None


SIGNATURES = [
    Signature(_bare_sigill, "Illegal instruction", fatal=True),
    Signature(
        _lacks_instructions,
        "compiled to use {instructions} instructions, but these aren't available",
        "built using {instructions} instructions, which your CPU and/or operating system do not",
        "Illegal instruction <(core dumped)|: 4>",
        "Fatal Python error: Illegal instruction",
        "illegal hardware instruction",
        "died with <Signals.SIGILL",
        "signal SIGILL",
        "trap invalid opcode ... tensorflow",
        "interrupted by signal 4: SIGILL",
        "exit code <-1073741795|3221225501>",
        fatal=True,
    ),
    Signature(
        _cpu_torch,
        "Torch not compiled with CUDA enabled",
        "PyTorch not compiled with CUDA support",
        "PyTorch is not linked with support for cuda devices",
        "Cannot initialize CUDA without ATen_cuda library",
        "Are you sure you have a CUDA build?",
        "PyTorch was compiled without CUDA",
        "Could not run 'aten::empty<_strided|.memory_format>' with arguments from the 'CUDA",
        "torch._C' has no attribute '_cuda_<setDevice|getDevice>",
    ),
    Signature(
        _cpu_build(
            "JAX", "Install JAX's CUDA plugin (Linux only).", 'pip install --upgrade "jax[cuda12]"'
        ),
        "a CUDA-enabled jaxlib is not installed",
        "JAX was not built with GPU support",
        "has no attribute 'GpuAllocatorConfig",
        "Backend 'cuda' is not in the list of known backends",
        "Could not find registered platform with name: 'cuda",
        explained_by=(*HIDES_GPU, "cudnn-too-old"),
    ),
    Signature(
        _cpu_build(
            "an extension", "Compile it again, with a GPU visible and CUDA_HOME set to a toolkit."
        ),
        "not compiled with GPU support",
        "Error: Not compiled with CUDA support",
        fatal=True,
        explained_by=("cpu-build",),
    ),
    Signature(
        _cpu_build(
            "TensorFlow",
            "Install a GPU build. On Windows the last is 2.10; later releases need WSL 2.",
        ),
        "TensorFlow GPU support is not available on native Windows",
        "appears to be a GPU, but CUDA is not enabled",
        "is_built_with_cuda()<:|=|)|> False",
        "Built with CUDA: False",
    ),
]
