"""python -m tools.catalogue [--addons] [NAME | NAME==VERSION]..."""

import sys
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import click
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from tools.catalogue import addons, projects, rows
from tools.catalogue.releases import Release

CATALOGUE = Path(__file__).parents[2] / "compat/gpufleet_compat/data/builds-read.jsonl"
ADDONS = CATALOGUE.with_name("addons-read.jsonl")


@click.command()
@click.argument("redo", nargs=-1, metavar="[NAME | NAME==VERSION]...")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--addons", "of_addons", is_flag=True, help="Add-ons and standalone packages.")
@click.option("--index", default=PYPI_SIMPLE_ENDPOINT, show_default=True, help="A simple index.")
@click.option(
    "--jobs", type=click.IntRange(1), default=3, show_default=True, help="Wheels at once."
)
def main(
    redo: tuple[str, ...], output: Path | None, of_addons: bool, index: str, jobs: int
) -> None:
    """Add a row for each release that has none, or read the named ones again."""
    output = output or (ADDONS if of_addons else CATALOGUE)
    names: Collection[str] = addons.ADDONS if of_addons else projects.PROJECTS
    releases_of = addons.releases_of if of_addons else projects.releases_of
    read: Callable[[Release, str], rows.Row] = addons.read if of_addons else projects.read
    stored: Sequence[rows.Row] = rows.load_addons(output) if of_addons else rows.load(output)
    known = {(row.distribution, row.version, row.platform): row for row in stored}
    if redo:
        wanted = [r for request in redo for r in _named(request, names, releases_of, index)]
    else:
        published = (r for name in names for r in releases_of(name, index))
        wanted = [r for r in published if (r.distribution, r.version, r.platform) not in known]
    failed = 0
    pool = ThreadPoolExecutor(jobs)
    try:
        reads = {pool.submit(read, release, index): release for release in wanted}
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


def _named(
    request: str,
    names: Collection[str],
    releases_of: Callable[[str, str], list[Release]],
    index: str,
) -> list[Release]:
    name, _, version = request.partition("==")
    if name not in names:
        raise click.UsageError(f"{name} is not one of {', '.join(names)}")
    releases = [r for r in releases_of(name, index) if version in ("", r.version)]
    if not releases:
        raise click.UsageError(f"the index has no final release {request}")
    return releases


if __name__ == "__main__":
    main()
