import pytest

from leafwatch.station import components, config_watcher
from support.station_doubles import FakeLightController, ManualClock, StationFiles, load_snapshot_without_networks


@pytest.fixture
def station_files(tmp_path, monkeypatch):
    monkeypatch.setattr(config_watcher, "load_snapshot", load_snapshot_without_networks)
    return StationFiles(tmp_path)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def light(monkeypatch):
    light = FakeLightController()
    monkeypatch.setattr(components, "LightController", lambda: light)
    return light
