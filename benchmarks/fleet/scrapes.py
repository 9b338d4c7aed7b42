"""The parts of `capacity` that measure /metrics."""

from collections.abc import Iterator
from contextlib import closing

from benchmarks.figures import Figure
from benchmarks.fleet.peers import running_peer
from benchmarks.fleet.rig import Rig, steady
from benchmarks.fleet.server import mebibytes_of
from benchmarks.usage import MIB, cpu_seconds
from tests.support.services import Prometheus, free_address, get


def scrape(rig: Rig) -> Iterator[Figure]:
    cpu, text = _later_scrape(rig)
    series = text.count("\n") - text.count("\n#") - 1
    memory = f"the server then has {mebibytes_of(rig.server.pid):,.0f} MiB"
    yield Figure(f"{series:,} series, {len(text) / MIB:.0f} MiB", f"{cpu:.2f} s of CPU; {memory}")


def beside_prometheus(rig: Rig) -> Iterator[Figure]:
    folder, (ours, text) = rig.server.station.folder, _later_scrape(rig)
    (folder / "metrics.txt").write_text(text, "utf-8")
    with running_peer("gauges", folder / "metrics.txt", address := free_address()) as pid:
        theirs, memory = _cpu_of_scrape(pid, address)[0], mebibytes_of(pid)
    yield Figure(
        "a scrape",
        f"{ours:.2f} s of CPU",
        f"gauges: {theirs:.2f} s, {theirs / ours:.0f} times as much, in {memory:,.0f} MiB",
        "10 times cheaper",
        theirs >= 10 * ours,
    )
    with closing(Prometheus(folder, rig.server.http, interval="15s")) as scraper:
        scraper.wait_for(f"count(gpufleet_host_info) == {len(rig.load.agents)}")
        scraped = steady(rig.load, rig.server.pid)
        (up,) = scraper.query("min_over_time(up[1m])")
        (longest,) = scraper.query("max_over_time(scrape_duration_seconds[1m])")
    yield Figure("scraped every 15 s", str(scraped), "", "p99 250 ms", scraped.p99 < 0.25)
    longest_scrape = f"{longest['value']:.1f} s"
    yield Figure("its longest scrape", longest_scrape, "", "none fails", up["value"] == 1)


def _later_scrape(rig: Rig) -> tuple[float, str]:
    """Measure a scrape with the load paused, 15 s of heartbeats after the previous one."""
    _cpu_of_scrape(rig.server.pid, rig.server.http)
    rig.load.wait(15)
    rig.load.pause()
    try:
        return _cpu_of_scrape(rig.server.pid, rig.server.http)
    finally:
        rig.load.resume()


def _cpu_of_scrape(pid: int, address: str) -> tuple[float, str]:
    before, text = cpu_seconds(pid), get(f"http://{address}/metrics", seconds=120)
    # The kernel counts in hundredths.
    return max(cpu_seconds(pid) - before, 0.01), text
