from contextlib import closing
from dataclasses import replace

import pytest

from leafwatch.messages.events import LineStatus
from leafwatch.settings.line import LineSettings
from leafwatch.station.config_watcher import ConfigWatcher
from leafwatch.station.status import MAX_READY_AGE_S, StatusCollector, StatusSnapshot
from leafwatch.storage.store import EventStore


@pytest.fixture
def snapshot(station_files, clock):
    return StatusSnapshot(
        created_s=clock(),
        config_snapshot=ConfigWatcher(station_files.settings_path).load_initial_snapshot(),
        frame_count=10,
        plant_count=3,
        dropped_counts={"frames": 2, "events": 1},
        faults=frozenset(),
        settings_error=None,
        broker_error=None,
        patrol_id=None,
        line=LineStatus(ready=True, shadow=False, recipe=0, passed=3, rejected=0),
    )


@pytest.fixture
def collector(snapshot, clock):
    with closing(EventStore(snapshot.config_snapshot.settings)) as store:
        collector = StatusCollector(store, clock)
        collector.publish_snapshot(snapshot)
        yield collector


def test_status_combines_the_snapshot_with_the_store(collector, snapshot, clock):
    clock.advance(0.5)
    status = collector.get_status()
    assert status.frames_per_s == 20
    assert status.dropped == {"frames": 2, "events": 1, "pictures": 0, "history": 0}
    assert status.backlog == 0
    assert status.settings_sha256 == snapshot.config_snapshot.config.compute_sha256()
    assert status.line.ready


@pytest.mark.parametrize(("modbus", "expected_ready"), [({"host": "127.0.0.1"}, False), (None, True)])
def test_stalled_main_loop_clears_ready_only_with_a_plc(collector, snapshot, clock, modbus, expected_ready):
    config = snapshot.config_snapshot.config
    settings = config.settings.model_copy(update={"line": LineSettings(modbus=modbus)})
    config_snapshot = replace(snapshot.config_snapshot, config=replace(config, settings=settings))
    collector.publish_snapshot(replace(snapshot, config_snapshot=config_snapshot))
    clock.advance(2 * MAX_READY_AGE_S)
    assert collector.get_status().line.ready is expected_ready


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"frame_count": 11}, False), ({"faults": frozenset({"camera"})}, True), ({"settings_error": "invalid"}, True)],
)
def test_changes_that_require_an_immediate_status(snapshot, changes, expected):
    assert replace(snapshot, **changes).requires_immediate_status(snapshot) is expected
