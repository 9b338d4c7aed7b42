import pytest

from tests.operations.rig import RealServer
from tests.server.conftest import database_url, lab, new_lab, new_postgresql_database  # noqa: F401
from tests.support.workstation import Workstation


@pytest.fixture
def new_server(open_folder, started):
    """`gpufleet server`, each on a machine of its own."""

    def start(*flags, name="one", **keywords):
        return started(RealServer(Workstation(open_folder / name), *flags, **keywords))

    return start
