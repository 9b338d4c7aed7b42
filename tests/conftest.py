import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.services import Receiver  # noqa: E402
from tests.support.workstation import Workstation  # noqa: E402

SLOW_FILES = ("test_first_install", "test_windows_service", "test_under_wine", "test_old_sqlite")

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--real-wheels", action="store_true", help="also run the tests that download GBs"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real-wheels"):
        config.hook.pytest_deselected(items=[t for t in items if "real_wheels" in t.keywords])
        items[:] = [test for test in items if "real_wheels" not in test.keywords]
    # Each worker gets an equal run of this list. Slow tests lead each run, so that none is left
    # to run alone at the end.
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    slow = [test for test in items if test.path.stem in SLOW_FILES]
    quick = [test for test in items if test.path.stem not in SLOW_FILES]
    ordered = []
    for worker in range(workers):
        leading = slow[worker::workers]
        count = max((len(items) - len(ordered)) // (workers - worker) - len(leading), 0)
        ordered += leading + quick[:count]
        quick = quick[count:]
    items[:] = ordered + quick


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failure comes with the logs of what the test started, before their folder goes."""
    report = yield
    folder = getattr(item, "funcargs", {}).get("open_folder")
    if report.failed and folder:
        for pattern in ("*.log", "*/drive_c/ProgramData/gpufleet/agent/*.log"):
            for log in folder.glob(pattern):
                report.sections.append((log.name, log.read_text(errors="replace")[-2000:]))
    return report


@pytest.fixture
def open_folder():
    """Unlike tmp_path, one that other users can enter."""
    folder = Path(tempfile.mkdtemp(prefix="gpufleet-test-")).resolve()
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def bare_station(open_folder):
    """With no driver and no card."""
    return Workstation(open_folder)


@pytest.fixture
def station(bare_station):
    """With an RTX 3060 and driver 580."""
    return bare_station.install_driver()


@pytest.fixture
def started(open_folder):
    """Closes what it is given when the test ends, before the test's folder goes."""
    with ExitStack() as stack:
        yield lambda service: stack.enter_context(closing(service))


@pytest.fixture
def receiver(started):
    return started(Receiver())
