"""Whether jax, jaxlib and the CUDA plugin are of releases that work together."""

from collections.abc import Iterator

from gpufleet_compat.frameworks.install import Conflict, Install
from gpufleet_compat.model.versions import dotted, is_older, prefix_matches, release_tuple


def mismatched_parts(install: Install) -> Iterator[Conflict]:
    build = install.build
    jaxlib, plugin = map(install.imports.package, ("jaxlib", build.distribution))
    if not jaxlib:
        return
    version, oldest = dotted(release_tuple(build.version)), build.minimum_jaxlib
    evidence = f"jax is {build.version} and jaxlib is {jaxlib.version}."
    if is_older(version, jaxlib.version) and not is_older(version, "0.3"):
        summary = "jaxlib is newer than jax."
        symptom = f"jaxlib version {jaxlib.version} is newer than and incompatible with jax"
    elif is_older(jaxlib.version, oldest or "0"):
        summary = f"jax needs jaxlib {oldest} or later."
        symptom = f"this version of jax requires version >= {oldest}"
    elif not oldest and is_older(jaxlib.version, version) and not install.is_described:
        summary, symptom = "The oldest jaxlib that this jax accepts is not known.", None
    elif (
        plugin
        and not prefix_matches(plugin.version, jaxlib.version)
        and not is_older(jaxlib.version, "0.6")
    ):
        summary = "The CUDA plugin is of another release than jaxlib."
        evidence = f"{plugin.name} is {plugin.version} and jaxlib is {jaxlib.version}."
        symptom = (
            "JAX plugin ... is not compatible with the installed jaxlib version, "
            "so it will not be used"
        )
    else:
        return
    cuda = release_tuple(build.cuda_version)
    extra = f"[cuda{cuda[0]}]" if cuda else ""
    matching = [f"jax{extra}=={version}", f"jaxlib=={version}"]
    advice = "Install jax and its parts as one release."
    yield Conflict(summary, evidence, symptom, advice, matching)
