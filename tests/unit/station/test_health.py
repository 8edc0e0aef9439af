import pytest

from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.profiles import LightProfile
from leafwatch.settings.schema import StationSettings
from leafwatch.station.health import (
    UNUSABLE_STILLS_TO_ALERT,
    UNUSABLE_STREAM_FRAMES_TO_ALERT,
    HealthMonitor,
    compute_optics_sha256,
)

SETTINGS = StationSettings(site="farm", station="robot-1", source={"kind": "genicam"}, roi=(0, 0, 640, 480))


def test_optics_hash_matches_the_one_that_stations_have_stored():
    """The hash covers the class and field names of the settings. Renaming one would discard every drift reference."""
    config = StationConfig(SETTINGS, LightProfile(white_balance={"red": 1.5, "blue": 2}))
    assert compute_optics_sha256(config) == "c81f84828be32e6bf856d74b9445897b8a73b85fc6e700c7922f8aa2e07a5e24"


@pytest.mark.parametrize(
    ("is_still", "frame_count"), [(True, UNUSABLE_STILLS_TO_ALERT), (False, UNUSABLE_STREAM_FRAMES_TO_ALERT)]
)
def test_unusable_frames_alert_has_hysteresis(is_still, frame_count):
    recorder = EventRecorder(SETTINGS)
    monitor = HealthMonitor(recorder, {})

    def record_frames(quality_issue, count):
        for _ in range(count):
            monitor.record_frame(quality_issue, is_still)
        return recorder.active_faults

    assert record_frames("dark", frame_count - 1) == set()
    assert record_frames("dark", 1) == {"unusable_frames"}
    assert record_frames(None, frame_count - 1) == {"unusable_frames"}
    assert record_frames(None, 1) == set()
