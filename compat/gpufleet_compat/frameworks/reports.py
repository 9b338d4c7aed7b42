"""What the frameworks' own reports say is installed: collect_env and print_environment_info."""

import re
from dataclasses import dataclass, field

_TORCH = re.compile(r"(?m)^[ \t]*PyTorch version *: *(\S+)")
_JAX = re.compile(r"(?m)^[ \t]*jax: +(\d\S*)\s+jaxlib: +(\d\S*)\s+numpy: +(\d\S*)")


@dataclass
class Report:
    packages: list[str] = field(default_factory=list)
    conda_packages: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    # Sentences on why a verdict of ok would not cover it.
    doubts: list[str] = field(default_factory=list)


def frameworks_report(text: str) -> Report | None:
    report = Report()
    if torch := _TORCH.search(text):
        _add_collect_env(report, text, torch[1])
    elif jax := _JAX.search(text):
        _add_jax(report, text, *jax.groups())
    else:
        return None
    return report


def _add_collect_env(report: Report, text: str, version: str) -> None:
    listed = re.findall(r"(?m)^[ \t]*\[pip3?\] +([\w.-]+)==(\S+)", text)
    conda = re.search(r"(?m)^[ \t]*\[conda\] +(pytorch +(\S+) +(?!pypi)\S+)", text)
    built_for = re.search(r"CUDA used to build PyTorch *: *(?:(\d+)\.(\d+)|(None))", text)
    if conda and "+" not in version and version.startswith(conda[2]):
        report.conda_packages.append(conda[1])
    elif version[0].isdigit():
        if built_for and "+" not in version:
            version += "+cpu" if built_for[3] else f"+cu{built_for[1]}{built_for[2]}"
        report.packages.append(f"torch=={version}")
    else:
        report.doubts.append("The report could not import PyTorch.")
    report.packages += [f"{name}=={release}" for name, release in listed if name != "torch"]
    if re.search(r"(?:Is )?CUDA available *: *False", text) and not (built_for and built_for[3]):
        report.doubts.append("The report says that CUDA is not available to PyTorch.")


def _add_jax(report: Report, text: str, jax: str, jaxlib: str, numpy: str) -> None:
    devices = re.search(r"(?m)^[ \t]*(?:jax\.devices|device info).*", text)
    report.packages += [f"jaxlib=={jaxlib}", f"numpy=={numpy}"]
    if devices and re.search(r"(?i)gpu|cuda|nvidia|tesla|quadro", devices[0]):
        report.packages.append(f"jax[cuda]=={jax}")
        report.assumed.append("JAX lists a GPU, so it is taken to be that release's CUDA build.")
    else:
        report.packages.append(f"jax=={jax}")
        report.doubts.append("JAX lists no GPU, and the report does not say which build it is.")
