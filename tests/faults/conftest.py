import pytest

from tests.faults.rig import Rig, rig_on_its_own_server


@pytest.fixture
def rig(tmp_path, url):
    with Rig(tmp_path, url) as rig:
        yield rig


@pytest.fixture
def own(tmp_path):
    """A rig whose `.server` the test may restart."""
    with rig_on_its_own_server(tmp_path) as rig:
        yield rig
