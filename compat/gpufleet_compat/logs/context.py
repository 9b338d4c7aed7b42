"""Extracts the framework, the system, the GPU and some versions from a log."""

from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_lowercase

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.gpu_names import find_model
from gpufleet_compat.logs.matches import LogMatch, LogMatches, latest_values
from gpufleet_compat.logs.patterns import expand_patterns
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
    "torch_release": [
        "<Your installed torch==|PyTorch version: >{release}+{variant}",
        "xFormers was built for: ... (you have {release}+{variant})",
    ],
    "tensorflow_release": ["TensorFlow version: {release}"],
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
_PATTERNS_BY_CLUE = {clue: expand_patterns(*texts) for clue, texts in _CLUES.items()}
PATTERNS = [pattern for patterns in _PATTERNS_BY_CLUE.values() for pattern in patterns]


@dataclass(frozen=True)
class Context:
    framework: str | None
    # The framework's version, with its local tag.
    release: str | None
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


def context_of(matches: LogMatches) -> Context:
    by_clue = {clue: matches.of(patterns) for clue, patterns in _PATTERNS_BY_CLUE.items()}
    values = latest_values(match for clue in by_clue.values() for match in clue)
    # JAX's messages name TensorFlow's sources, but not the other way round.
    named = [name for name in ("torch", "tensorflow") if by_clue[name]]
    latest = max(named, key=lambda name: by_clue[name][-1].position, default=None)
    loaded = cuda_releases(match.values["library"] for match in by_clue["loaded"])
    routine = [*by_clue["loaded"], *by_clue["routine"], *by_clue["gpu_used"]]
    framework = "jax" if by_clue["jax"] else latest
    release = latest_values(by_clue.get(f"{framework}_release", []))
    return Context(
        framework=framework,
        release="+".join(release.values()) or None,
        os="windows" if by_clue["windows"] else "linux",
        wsl=bool(by_clue["wsl"]),
        capability=_capability(by_clue),
        driver=values.get("driver"),
        cuda=values.get("cuda") or next(iter(loaded), None),
        free_memory=int(values["bytes"]) if "bytes" in values else None,
        gpu_used_at=max((match.position for match in by_clue["gpu_used"]), default=-1),
        routine=routine[-1].quote if routine else None,
    )


def _capability(by_clue: dict[str, list[LogMatch]]) -> str | None:
    if by_clue["capability"]:
        return capability_in(by_clue["capability"][-1].values)
    # A model's variants (Ti, Super, mobile) are nearly always of one generation.
    names = [match.values["model"] for match in by_clue["model"]]
    # A last letter may be the model's, as in K20m, or start the next word.
    models = (find_model(name) or find_model(name.rstrip(ascii_lowercase)) for name in names)
    capabilities = [value for model in models if model for value in model.capabilities]
    return max(capabilities, key=release_tuple, default=None)


def capability_in(values: dict[str, str]) -> str | None:
    """Return the compute capability, which logs write as 8.6, sm_86, or a major and a minor."""
    if "sm" in values:
        return f"{values['sm'][:-1]}.{values['sm'][-1]}"
    if "major" in values:
        return f"{values['major']}.{values['minor']}"
    return values.get("capability")


def cuda_releases(libraries: Iterable[str]) -> list[str]:
    """Return the CUDA releases that ship all these files, oldest first. Ignore unknown files."""
    shipping = [set(releases) for name in libraries if (releases := nvidia.toolkits_with(name))]
    return sorted(set.intersection(*shipping), key=release_tuple) if shipping else []
