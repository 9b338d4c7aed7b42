"""Which releases of a framework export the symbols that an add-on imports."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from threading import Lock

from gpufleet_compat.model.versions import is_older, minor_of
from tools.catalogue import projects
from tools.catalogue.binaries import open_elf
from tools.catalogue.wheel import open_wheel

# The first series to compare, and the libraries. PyTorch's CUDA library is left out for its size.
_LIBRARIES = {
    "torch": ("1.7", r"torch/lib/lib(c10|c10_cuda|torch_cpu)\.so"),
    "tensorflow": ("2.8", r"tensorflow/libtensorflow_framework\.so\.2"),
}
_NAMESPACES = re.compile(
    r"_Z[A-Z]*(3c10|2at|5torch|6caffe2|10tensorflow|3tsl|4absl)|(aoti_)?torch_"
)
_reading = {framework: Lock() for framework in _LIBRARIES}


def of_frameworks(symbols: Iterable[str]) -> set[str]:
    return set(filter(_NAMESPACES.match, symbols))


def compare(
    imports: set[str], framework: str, index: str
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the series that have every import, and a few symbols that the other series lack."""
    with _reading[framework]:
        exported = _exports(framework, index)
    # What even the best series lacks comes from a library that was not read.
    needed = max((imports & symbols for symbols in exported.values()), key=len)
    lacking = {series: needed - symbols for series, symbols in exported.items()}
    loads_with = [series for series, symbols in lacking.items() if not symbols]
    missing = {}
    while counts := Counter(symbol for symbols in lacking.values() for symbol in symbols):
        symbol = min(counts, key=lambda symbol: (-counts[symbol], len(symbol), symbol))
        missing[symbol] = [series for series, symbols in lacking.items() if symbol in symbols]
        lacking = {series: rest for series, rest in lacking.items() if symbol not in rest}
    return loads_with, missing


@cache
def _exports(framework: str, index: str) -> dict[str, set[str]]:
    """Return the symbols that the last Linux release of each series defines."""
    first, pattern = _LIBRARIES[framework]
    last = {
        minor_of(release.version): release
        for release in projects.releases_of(framework, index)
        if release.platform == "linux" and not is_older(release.version, first)
    }
    exported: dict[str, set[str]] = {}
    for series, release in last.items():
        with open_wheel(release.url) as wheel:
            for path in wheel.find(pattern):
                with open_elf(wheel, path) as library:
                    symbols = of_frameworks(library.symbols(defined=True))
                exported.setdefault(series, set()).update(symbols)
    return exported
