"""uv run --with atheris python -m tools.fuzz TARGET [CORPUS_FOLDER] [-max_total_time=60]

What it finds lands in tests/agent/fuzzed, where it becomes a test.
"""

import importlib
import sys
import tempfile
from pathlib import Path

_CRASHES = Path(__file__).parents[2] / "tests/agent/fuzzed"
_WORDS = Path(__file__).with_name("words.dict")


def main() -> None:
    atheris = importlib.import_module("atheris")
    ours = ["gpufleet_agent", "gpufleet_compat", "gpufleet_proto"]
    with atheris.instrument_imports(include=ours):
        from tools.fuzz.targets import SEEDS, TARGETS

    name, *arguments = sys.argv[1:] or [""]
    if name not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}.")
    with tempfile.TemporaryDirectory(prefix="fuzz-") as corpus:
        for index, seed in enumerate(SEEDS.get(name, ())):
            Path(corpus, str(index)).write_bytes(seed)
        flags = ["-timeout=20", "-rss_limit_mb=1024", "-keep_seed=1", "-len_control=0"]
        flags += [f"-artifact_prefix={_CRASHES}/{name}-", f"-dict={_WORDS}"]
        _CRASHES.mkdir(exist_ok=True)
        atheris.Setup([sys.argv[0], *flags, corpus, *arguments], TARGETS[name])
        atheris.Fuzz()


if __name__ == "__main__":
    main()
