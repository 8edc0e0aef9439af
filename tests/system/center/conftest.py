import pytest

from support.center import CenterProcess
from support.center_fixtures import database_url, postgres, station  # noqa: F401


@pytest.fixture
def make_center_process(tmp_path, broker, request):
    def create_process(database=None, **overrides):
        center = CenterProcess(tmp_path, broker.port, database, **overrides)
        request.addfinalizer(center.close)
        return center

    return create_process
