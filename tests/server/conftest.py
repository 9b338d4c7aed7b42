import pytest

from gpufleet_server.alerts.agent_silent import SilentAgentMonitor
from gpufleet_server.ingest.heartbeats import Heartbeats
from gpufleet_server.status import concerns
from tests.support.lab import Lab, postgresql


@pytest.fixture(scope="session")
def new_postgresql_database():
    with postgresql() as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return (
        request.getfixturevalue("new_postgresql_database")() if request.param != "sqlite" else None
    )


@pytest.fixture
def new_lab(open_folder, started):
    return lambda **settings: started(Lab(open_folder, **settings))


@pytest.fixture
def lab(new_lab, database_url):
    """A Lab on each database in turn."""
    return new_lab(database=database_url)


@pytest.fixture
def sweep(monkeypatch):
    """Servers look for silent hosts only when this is called, and then the latest one does.

    So a short `silent_after` cannot run out between two steps of a test.
    """
    latest, look = {}, SilentAgentMonitor.sweep

    def remember(kind):
        def init(self, *arguments):
            real_init(self, *arguments)
            latest[kind] = self

        real_init = kind.__init__
        monkeypatch.setattr(kind, "__init__", init)

    def sweep():
        latest[Heartbeats].flush()
        look(latest[SilentAgentMonitor])

    remember(Heartbeats)
    remember(SilentAgentMonitor)
    monkeypatch.setattr(SilentAgentMonitor, "sweep", lambda _self: None)
    return sweep


@pytest.fixture(autouse=True)
def no_remembered_driver_support():
    """Some tests replace the catalogue, which a running server never sees change."""
    concerns._of_driver.cache_clear()
    yield
    concerns._of_driver.cache_clear()
