"""python -m tools.oracle [CASE]..."""

import fnmatch
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from tools.oracle.bench import Bench, StepError
from tools.oracle.cases import INSTALLS
from tools.oracle.trial import COLUMNS, Result, try_case

_INSTALL_OF = {case.name: install for install in INSTALLS for case in install.cases}
_NAMES = list(_INSTALL_OF)


@click.command(epilog=f"Cases: {', '.join(_NAMES)}.")
@click.argument("patterns", metavar="[CASE]...", nargs=-1)
@click.option(
    "--scratch",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where to install. It needs 25 GB, and is left as it was found.",
)
@click.option(
    "--uv-cache",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Keep the wheels here, on the same file system, for the next run. They take 35 GB.",
)
def main(patterns: Sequence[str], scratch: Path | None, uv_cache: Path | None) -> None:
    """Install real frameworks, and compare what they do with gpufleet's verdicts and fixes.

    A CASE may hold wildcards. It exits with 1 on any disagreement.
    """
    for pattern in patterns:
        if not fnmatch.filter(_NAMES, pattern):
            raise click.UsageError(f"There is no case {pattern}. --help lists them.")
    names = [name for pattern in patterns or ["*"] for name in fnmatch.filter(_NAMES, pattern)]
    results = []
    with tempfile.TemporaryDirectory(prefix="oracle-", dir=scratch) as folder:
        try:
            bench = Bench(Path(folder), uv_cache)
        except StepError as error:
            raise click.ClickException(str(error)) from None
        for result in _results(bench, names):
            results.append(result)
            _log(
                "\n  ! ".join(
                    [f"{time.strftime('%X')} {' | '.join(result.row())}", *result.problems]
                )
            )
    for row in [COLUMNS, ["---"] * len(COLUMNS), *(result.row() for result in results)]:
        print(f"| {' | '.join(row)} |")
    failed = [result for result in results if result.problems]
    print(f"\n{len(results) - len(failed)} of {len(results)} cases agree.")
    for result in failed:
        print(*(f"{result.case}: {problem}" for problem in result.problems), sep="\n")
    sys.exit(bool(failed))


def _results(bench: Bench, names: list[str]) -> Iterator[Result]:
    for install in dict.fromkeys(_INSTALL_OF[name] for name in names):
        cases = [case for case in install.cases if case.name in names]
        try:
            bench.install(install)
        except StepError as error:
            yield from (Result(case.name, problems=[str(error)]) for case in cases)
        else:
            yield from (try_case(bench, install, case, _log) for case in cases)


def _log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
