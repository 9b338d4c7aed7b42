import pytest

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


@pytest.fixture(autouse=True)
def no_remembered_driver_support():
    """Some tests replace the catalogue, which a running server never sees change."""
    concerns._of_driver.cache_clear()
    yield
    concerns._of_driver.cache_clear()
