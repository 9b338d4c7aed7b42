"""What a log tells in passing: the framework, the system, the GPU and some versions."""

from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_lowercase

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.gpu_names import find_model
from gpufleet_compat.logs.matches import LogMatch, LogMatches
from gpufleet_compat.logs.patterns import spellings
from gpufleet_compat.model.versions import release_tuple

_CLUES = {
    "jax": [
        "site-packages/jax",
        "dist-packages/jax",
        "jaxlib",
        "external/xla/xla/",
        "external/org_tensorflow",
        "Unable to initialize backend",
        "Version JAX was built",
    ],
    "torch": ["torch"],
    "tensorflow": ["tensorflow", "external/local_xla", "external/local_tsl"],
    "windows": ["\\site-packages\\", ".dll", "tensorflow\\core\\"],
    "wsl": ["/usr/lib/wsl/lib", "-microsoft-standard", "WSL environment detected"],
    "capability": [
        "compute capability<:|> {capability}",
        "computeCapability: {capability} coreClock",
        "major: {major} minor: {minor} memoryClockRate",
        "major={major}, minor={minor}, total_memory",
        "with CUDA capability sm_{sm}",
        "which is of cuda capability {capability}",
    ],
    "model": ["<GeForce|Tesla|Quadro> {model}"],
    "free": ["Memory usage: {bytes} bytes free"],
    "driver": [
        "kernel reported version is: {driver}",
        "Possibly insufficient driver version: {driver}",
        "Driver Version: {driver} CUDA Version:",
    ],
    "loaded": [
        "Successfully opened dynamic library {library}",
        "successfully opened CUDA library {library}",
    ],
    "cuda": ["CUDA used to build PyTorch: {cuda}"],
    "routine": [
        "Adding visible gpu devices",
        "Device interconnect StreamExecutor",
        "initialized for platform <CUDA|Host> (this does not guarantee",
        "Compiled cluster using XLA",
        "Loaded cuDNN version",
    ],
    "gpu_used": [
        "MB memory) -> physical GPU",
        "MB memory: -> device:",
        "Creating TensorFlow device (/<device:|>gpu:",
        "[PhysicalDevice(name='/physical_device:GPU:",
        "GPU available: True",
    ],
}
_WORDINGS = {clue: spellings(*texts) for clue, texts in _CLUES.items()}
WORDINGS = [wording for wordings in _WORDINGS.values() for wording in wordings]


@dataclass(frozen=True)
class Context:
    framework: str | None
    os: str
    wsl: bool
    capability: str | None
    driver: str | None
    cuda: str | None
    free_memory: int | None
    # Where the log last shows a framework taking a GPU into use; -1 if it never does.
    gpu_used_at: int
    # A line that a framework prints when all is well.
    routine: str | None


def context_of(sightings: LogMatches) -> Context:
    seen = {clue: sightings.of(wordings) for clue, wordings in _WORDINGS.items()}
    values = {
        name: value for clue in seen.values() for s in clue for name, value in s.values.items()
    }
    # JAX's messages name TensorFlow's sources, but not the other way round.
    named = [name for name in ("torch", "tensorflow") if seen[name]]
    latest = max(named, key=lambda name: seen[name][-1].position, default=None)
    loaded = cuda_releases(s.values["library"] for s in seen["loaded"])
    routine = [*seen["loaded"], *seen["routine"], *seen["gpu_used"]]
    return Context(
        framework="jax" if seen["jax"] else latest,
        os="windows" if seen["windows"] else "linux",
        wsl=bool(seen["wsl"]),
        capability=_capability(seen),
        driver=values.get("driver"),
        cuda=values.get("cuda") or next(iter(loaded), None),
        free_memory=int(values["bytes"]) if "bytes" in values else None,
        gpu_used_at=max((s.position for s in seen["gpu_used"]), default=-1),
        routine=routine[-1].quote if routine else None,
    )


def _capability(seen: dict[str, list[LogMatch]]) -> str | None:
    if seen["capability"]:
        return capability_in(seen["capability"][-1].values)
    # A model's variants (Ti, Super, mobile) are nearly always of one generation.
    named = [s.values["model"] for s in seen["model"]]
    # A last letter may be the model's, as in K20m, or start the next word.
    models = (find_model(name) or find_model(name.rstrip(ascii_lowercase)) for name in named)
    found = [one for model in models if model for one in model.capabilities]
    return max(found, key=release_tuple, default=None)


def capability_in(values: dict[str, str]) -> str | None:
    """Logs spell one capability as 8.6, as sm_86, or as a major and a minor."""
    if "sm" in values:
        return f"{values['sm'][:-1]}.{values['sm'][-1]}"
    if "major" in values:
        return f"{values['major']}.{values['minor']}"
    return values.get("capability")


def cuda_releases(libraries: Iterable[str]) -> list[str]:
    """The CUDA releases that ship all of these files, oldest first. Other files do not count."""
    shipping = [set(found) for name in libraries if (found := nvidia.toolkits_with(name))]
    return sorted(set.intersection(*shipping), key=release_tuple) if shipping else []
