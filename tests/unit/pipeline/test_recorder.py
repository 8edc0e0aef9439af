import numpy as np
import pytest

from leafwatch.capture.source import CaptureFailure, SlotAddress, Trigger
from leafwatch.messages.events import add_envelope
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.schema import StationSettings
from support.results import MAGNESIUM, make_defects, make_plant_result, make_track_result

OLD_PROVENANCE = {"settings_sha256": "old", "models_sha256": {"detect": "old"}}
CURRENT_PROVENANCE = {"settings_sha256": "current", "models_sha256": {"detect": "current"}}


@pytest.fixture
def recorder():
    recorder = EventRecorder(StationSettings(site="s", station="t", source={"kind": "simulator"}))
    recorder.provenance = CURRENT_PROVENANCE
    return recorder


def pop_published_events(recorder):
    bodies = recorder.pop_batch().events
    return [add_envelope(body, site="s", station="t", stream="x", seq=1).model_dump(mode="json") for body in bodies]


@pytest.mark.parametrize(
    "result",
    [
        make_plant_result(not_checked=("tipburn",), baseline="red"),
        make_plant_result(diagnosis=MAGNESIUM, defects=make_defects("tipburn", 20, 2, faint=True)),
        make_plant_result(uncertainty_reason="unfamiliar", anomaly_map=np.full((8, 8), 1.5, np.float32)),
    ],
)
def test_plant_event_agrees_with_python_api_result(recorder, result):
    recorder.record_plant(make_track_result(result))
    event = pop_published_events(recorder)[0]
    expected = result.to_dict()
    assert {name: event[name] for name in expected} == expected


def test_finding_events_share_id_and_provenance_of_their_plant(recorder):
    result = make_plant_result(diagnosis=MAGNESIUM, defects=make_defects("tipburn", 20), provenance=OLD_PROVENANCE)
    plant_id = recorder.record_plant(make_track_result(result))
    events = pop_published_events(recorder)
    assert [event["type"] for event in events] == ["plant", "deficiency", "defect"]
    assert {event["plant_id"] for event in events} == {plant_id}
    assert {event["settings_sha256"] for event in events} == {"old"}


def test_capture_failure_has_slot_address_and_current_provenance(recorder):
    recorder.record_capture_failure(CaptureFailure("camera", "timeout", Trigger("a", SlotAddress("A", 2, "Z-9"))))
    (scene,) = pop_published_events(recorder)
    assert (scene["rack"], scene["level"], scene["slot"]) == ("A", 2, "Z-9")
    assert scene["settings_sha256"] == "current"


@pytest.mark.parametrize(
    ("trigger", "may_defer", "is_urgent"),
    [(Trigger("a"), False, True), (Trigger("a"), True, False), (None, False, False)],
)
def test_response_to_trigger_is_urgent_unless_deferrable(recorder, trigger, may_defer, is_urgent):
    recorder.record_capture_failure(CaptureFailure("camera", "timeout", trigger), may_defer=may_defer)
    assert recorder.pop_batch().is_urgent == is_urgent


def test_fault_is_recorded_only_when_its_state_changes(recorder):
    for is_active in (False, True, True, False, False):
        recorder.set_fault("camera", is_active, "message")
    assert [event["state"] for event in pop_published_events(recorder)] == ["raised", "cleared"]
