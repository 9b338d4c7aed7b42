import pytest

from tests.server.maintenance.rig import RealServer
from tests.support.workstation import Workstation


@pytest.fixture
def new_server(open_folder, started):
    """Start `gpufleet server`, each time on a machine of its own."""

    def start(*flags, name="one", **keywords):
        return started(RealServer(Workstation(open_folder / name), *flags, **keywords))

    return start
