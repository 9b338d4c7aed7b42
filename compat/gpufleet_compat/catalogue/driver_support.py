"""Whether NVIDIA still maintains a driver. This is no verdict: an insecure driver works."""

from datetime import date

from gpufleet_compat.catalogue.data_files import Row, json_file
from gpufleet_compat.model.versions import is_older, release_tuple
from gpufleet_proto.fleet_pb2 import DriverSupport

WORST_FIRST = ("end-of-life", "insecure", "unknown", "supported")

_FILE = "driver-support.json"


def catalogue_date() -> str:
    return str(json_file(_FILE)["date"])


def support_of(driver: str, os: str, today: date | None = None) -> DriverSupport:
    """Return a driver's support on a host's system. A branch alone stands for its latest."""
    row = _row(driver, os)
    state, summary = _state(driver, row, str(today or date.today()))
    return DriverSupport(
        state=state, summary=summary, fixed_in=row.get("fixed_in"), catalogue_date=catalogue_date()
    )


def longest_supported(os: str) -> int | None:
    """Return the maintained branch whose end of life is furthest off."""
    rows = [row for row in _rows(os) if support_of(str(row["branch"]), os).state == "supported"]
    best = max(rows, key=lambda row: str(row["end_of_life"]), default=None)
    return best["branch"] if best else None


def _state(driver: str, row: Row, today: str) -> tuple[str, str]:
    if not row:
        return "unknown", f"Driver {driver} is of no listed branch, so it may lack security fixes."
    branch, end = f"Driver branch {row['branch']}", row.get("end_of_life")
    if end is True or (end and end <= today):
        when = "" if end is True else f" (about {end})"
        return "end-of-life", f"{branch} is past its end of life{when}."
    if len(release_tuple(driver)) > 1 and is_older(driver, row.get("fixed_in", "")):
        fix = f"{row['fixed_in']} ({row['bulletin']})"
        return "insecure", f"The driver lacks the security fixes of {fix}."
    if since := row.get("unlisted_since"):
        return "unknown", f"{branch} is not in the bulletin of {since}, so it may lack its fixes."
    if end is None:
        return "unknown", f"{branch} has no listed end of life, so it may no longer get fixes."
    until = f" until about {end}" if end else ""
    return "supported", f"{branch} is maintained{until}, and {driver} lacks no listed fix."


def _rows(os: str) -> list[Row]:
    # WSL runs on the Windows driver.
    system = "windows" if os in ("windows", "wsl") else "linux"
    return [row for row in json_file(_FILE)["rows"] if row["os"] == system]


def _row(driver: str, os: str) -> Row:
    major = (*release_tuple(driver), 0)[0]
    rows = [row for row in _rows(os) if row["branch"] <= major <= _last_major(row)]
    return max(rows, key=lambda row: row["branch"], default={})


def _last_major(row: Row) -> int:
    """Return the highest first number in a branch. Windows' 537.13 is of branch 535."""
    seen = (release_tuple(row[key])[0] for key in ("latest", "fixed_in") if key in row)
    branch: int = row["branch"]
    return max([branch + 4, *seen]) if row["os"] == "windows" else branch
