"""Reading what the loader reads from an environment's libraries, beside pyelftools.

Each side is a fresh process that imports its reader, as the agent's child does.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.homes import TENSORFLOW, installed

_READERS = {
    "an empty Python": "",
    "gpufleet": """
from gpufleet_agent.libraries.elf import Elf
for path in sys.argv[1:]:
    elf = Elf(open(path, "rb"))
    elf.needed(), elf.rpath(), elf.runpath()""",
    "pyelftools": """
from elftools.elf.elffile import ELFFile
for path in sys.argv[1:]:
    for segment in ELFFile(open(path, "rb")).iter_segments("PT_DYNAMIC"):
        list(segment.iter_tags())""",
}


def seconds_for(code: str, libraries: list[Path]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import sys{code}", *libraries], check=True)
    return time.perf_counter() - started


def measure(_work: Path, quick: bool) -> Iterator[Figure]:
    environment = installed("benchmark-tensorflow", TENSORFLOW)
    libraries = sorted(environment.glob("lib/*/site-packages/nvidia/*/lib/*.so*"))
    empty, ours, theirs = (
        min(seconds_for(code, libraries) for _ in range(1 if quick else 7)) * 1000
        for code in _READERS.values()
    )
    peers = f"pyelftools: {theirs:.0f} ms; an empty Python: {empty:.0f} ms"
    yield Figure(f"reading {len(libraries)} libraries", f"{ours:.0f} ms", peers)
