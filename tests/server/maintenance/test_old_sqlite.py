"""The server on the oldest SQLite that it supports, which is RHEL 9's, and on one before that."""

import os
import subprocess
import sys

import psutil

from tests.support.programs import missing, require
from tests.support.wine import CACHE, CHECKOUT, cached
from tests.support.workstation import assert_one_line_error

# Between them these run every kind of statement: reports, alerts, the outbox, tokens, retention,
# usage, backups, restores, and the migrations from each release.
TESTS = [
    "tests/server/store/test_store.py",
    "tests/server/alerts/test_upgrade.py",
    "tests/server/maintenance/test_retention.py",
    "tests/server/maintenance/test_released.py",
    "tests/server/maintenance/test_restored_access.py",
    "tests/server/usage/test_ground_truth.py::test_any_period_is_the_sum_of_its_days",
    "tests/server/usage/test_views.py::test_rows_and_filters",
]
# These are slow, and run no further statement on SQLite.
LEFT_OUT = ["postgresql", "real_programs", "any_history", "no_database_to_ask", "b875df5"]


def variables_for(version):
    """Return the variables under which this Python loads conda-forge's build of that SQLite."""

    def make(folder):
        create = [require("micromamba"), "create", "-y", "-q", "-p", folder, "-c", "conda-forge"]
        home = dict.fromkeys(("HOME", "MAMBA_ROOT_PREFIX"), str(CACHE / "micromamba"))
        wanted = ["--always-copy", "--no-deps", f"sqlite={version}"]
        subprocess.run([*create, *wanted], check=True, env=os.environ | home)

    mapped = [part.path for part in psutil.Process().memory_maps()]
    usual = [path for path in mapped if "libsqlite3" in path]
    if not usual:
        missing("a Python that loads SQLite as a shared library")
    # The first wins. The usual one only satisfies Python's link to newer calls, never made here.
    old = cached("sqlite", version, make) / "lib/libsqlite3.so.0"
    variables = {"LD_PRELOAD": f"{old} {usual[0]}"}
    ask = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(ask, env=os.environ | variables, text=True).strip() == version
    return variables


def test_the_server_passes_its_tests_on_sqlite_3_34():
    pytest_there = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*pytest_there, *TESTS, "-k", f"not ({' or '.join(LEFT_OUT)})"],
        cwd=CHECKOUT,
        env=os.environ | variables_for("3.34.0"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout


def test_an_older_sqlite_is_refused_at_start(bare_station):
    data = bare_station.folder / "server"
    places = ["--data-dir", data, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    done = bare_station.run("server", *places, **variables_for("3.33.0"))
    assert_one_line_error(done, 2, "SQLite 3.33.0", "3.34 or later")
