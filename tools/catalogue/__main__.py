"""python -m tools.catalogue [NAME | NAME==VERSION]..."""

import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import click
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from tools.catalogue import projects, rows
from tools.catalogue.releases import Release

CATALOGUE = Path(__file__).parents[2] / "compat/gpufleet_compat/data/builds-read.jsonl"


@click.command()
@click.argument("redo", nargs=-1, metavar="[NAME | NAME==VERSION]...")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default=CATALOGUE)
@click.option("--index", default=PYPI_SIMPLE_ENDPOINT, show_default=True, help="A simple index.")
@click.option(
    "--jobs", type=click.IntRange(1), default=3, show_default=True, help="Wheels at once."
)
def main(redo: tuple[str, ...], output: Path, index: str, jobs: int) -> None:
    """Add a row for each release that has none, or read the named ones again."""
    known = {(row.distribution, row.version, row.platform): row for row in rows.load(output)}
    if redo:
        wanted = [release for request in redo for release in _named(request, index)]
    else:
        published = (r for name in projects.PROJECTS for r in projects.releases_of(name, index))
        wanted = [r for r in published if (r.distribution, r.version, r.platform) not in known]
    failed = 0
    pool = ThreadPoolExecutor(jobs)
    try:
        reads = {pool.submit(projects.read, release, index): release for release in wanted}
        for count, done in enumerate(as_completed(reads), 1):
            progress = f"[{count}/{len(reads)}] {reads[done].filename}"
            if error := done.exception():  # one odd wheel must not cost the rest of a long run
                failed += 1
                click.echo(f"{progress} failed: {error!r}", err=True)
                continue
            row = done.result()
            known[row.distribution, row.version, row.platform] = row
            rows.save(output, known.values())
            click.echo(progress)
    finally:
        pool.shutdown(cancel_futures=True)
    click.echo(f"{len(wanted) - failed} read, {failed} failed")
    sys.exit(1 if failed else 0)


def _named(request: str, index: str) -> list[Release]:
    name, _, version = request.partition("==")
    if name not in projects.PROJECTS:
        raise click.UsageError(f"{name} is not one of {', '.join(projects.PROJECTS)}")
    releases = [r for r in projects.releases_of(name, index) if version in ("", r.version)]
    if not releases:
        raise click.UsageError(f"the index has no final release {request}")
    return releases


if __name__ == "__main__":
    main()
