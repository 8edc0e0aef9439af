"""`leafwatch run` resumes from the state of commit e9caee9.

generator/run_station.py among the fixtures shows what that station saw. It stopped in the middle of the patrol "noon",
with unsent events, a magnesium alert on level 1 and the fault `unusable_frames`.
"""

import json
import shutil
import sqlite3
from contextlib import chdir, closing, contextmanager
from datetime import UTC, datetime

import pytest

from leafwatch import read_photo
from leafwatch.settings.loader import compute_settings_sha256
from support.clock_shift import ShiftedClock
from support.harness import StationHarness
from support.polling import wait_until
from support.stored_fixtures import FIXTURE_DIRECTORY, WORKING_DIRECTORY, install_fixture_models

STORED_OUTBOX_PATH = FIXTURE_DIRECTORY / "station/state/outbox.sqlite"
RECORD_TYPES = {"Clock", "Covered", "Patrol", "Raised", "Reference", "Resident", "Visit"}
LEVEL_1, LEVEL_2 = "rack A, level 1", "rack A, level 2"
DRIFT_PLANT_COUNT = 10  # alerts.drift_plants in the stored settings


def query_outbox(query, path=STORED_OUTBOX_PATH):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        return database.execute(query).fetchall()


def load_records(path=STORED_OUTBOX_PATH):
    return {key: json.loads(value) for key, value in query_outbox("SELECT key, value FROM memory", path)}


def group_field_names_by_record_type(records):
    return {key.partition("/")[0]: set(record) for key, record in records.items()}


def load_image(name):
    return read_photo(FIXTURE_DIRECTORY / f"images/{name}.png")


@contextmanager
def open_stored_station(directory, images):
    """Yield a harness whose station has not been started, with all the stored files in `directory`."""
    shutil.copytree(FIXTURE_DIRECTORY / "station", directory, dirs_exist_ok=True)
    shutil.copytree(FIXTURE_DIRECTORY / "calibration", directory / "calibration")
    install_fixture_models(directory / "models")
    with chdir(directory), StationHarness(directory) as harness:
        harness.add_camera(images)
        harness.environment["GENICAM_GENTL64_PATH"] = str(directory)
        harness.settings = WORKING_DIRECTORY / "station.yaml"
        harness.settings.write_text(harness.settings.read_text().replace("BROKER_PORT", str(harness.broker.port)))
        (index_path,) = directory.glob("home/leafwatch/last-good/*/edition.json")
        index = json.loads(index_path.read_text())
        index["parts"]["settings"]["mqtt"]["port"] = harness.broker.port
        index_path.write_text(json.dumps(index))
        yield harness


def start_station(harness):
    harness.start()
    wait_until(lambda: "camera is ready" in harness.station.stderr)


def list_new_events(harness, event_type, **required_fields):
    stored_ids = {json.loads(payload)["id"] for (payload,) in query_outbox("SELECT payload FROM events")}
    events = {event["id"]: event for event in harness.subscriber.get_events(event_type)}
    return [
        event for event in events.values() if event["id"] not in stored_ids and required_fields.items() <= event.items()
    ]


def trigger_and_wait(harness, trigger_id, level, slot):
    harness.subscriber.send_command({"type": "trigger", "id": trigger_id, "level": level, "slot": slot})
    wait_until(lambda: list_new_events(harness, "scene", trigger_id=trigger_id))


@pytest.fixture(scope="module")
def resumed_harness(tmp_path_factory):
    """A finished run, long after the stored one, under a light that has faded since."""
    # A plant enters the drift statistics with the next frame, hence one trigger more than the window.
    triggers = [("magnesium", 1, 1)] + [("healthy", 2, 1)] * DRIFT_PLANT_COUNT
    images = [load_image(name) for name, _, _ in triggers]
    images[1:] = [(0.7 * image).astype(image.dtype) for image in images[1:]]
    with open_stored_station(tmp_path_factory.mktemp("station"), images) as harness:
        start_station(harness)
        wait_until(lambda: list_new_events(harness, "patrol", patrol_id="noon"))
        for index, (_, level, slot) in enumerate(triggers):
            trigger_and_wait(harness, f"resumed-{index}", level, slot)
        harness.subscriber.send_command({"type": "harvest", "zone": LEVEL_1})
        wait_until(lambda: len(list_new_events(harness, "slot", gone="harvested")) == 3)
        wait_until(lambda: harness.get_status().backlog == 0)
        harness.stop()
    return harness


def test_fixture_holds_every_record_type():
    assert group_field_names_by_record_type(load_records()).keys() == RECORD_TYPES


def test_unsent_events_are_delivered_unchanged(resumed_harness):
    query = "SELECT topic, payload FROM events JOIN unsent USING (number) WHERE lane != 'pictures'"
    unsent_messages = set(query_outbox(query))
    delivered_messages = {(message.topic, message.payload) for message in resumed_harness.subscriber.messages}
    assert len(unsent_messages) >= 10
    assert unsent_messages <= delivered_messages


def test_sent_events_are_not_delivered_again(resumed_harness):
    query = "SELECT payload FROM events WHERE number NOT IN (SELECT number FROM unsent WHERE lane != 'pictures')"
    sent_payloads = {payload for (payload,) in query_outbox(query)}
    assert len(sent_payloads) >= 10
    assert sent_payloads.isdisjoint(message.payload for message in resumed_harness.subscriber.messages)


def test_unsent_images_are_delivered_unchanged(resumed_harness):
    query = "SELECT topic, payload FROM pictures JOIN unsent USING (number) WHERE lane = 'pictures'"
    unsent_messages = set(query_outbox(query))
    assert unsent_messages
    assert unsent_messages <= {(message.topic, message.payload) for message in resumed_harness.subscriber.messages}


def test_plant_keeps_its_identity_and_finding_history(resumed_harness):
    stored_plant = load_records()['Resident/["A", 1, 1]']
    (plant,) = list_new_events(resumed_harness, "plant", level=1, slot=1)
    assert plant["plant_id"] == stored_plant["plant_id"]
    assert plant["first_seen"] == stored_plant["first_seen"]
    assert plant["since"]["magnesium"] == stored_plant["cases"]["magnesium"]["since"]


def test_open_patrol_ends_with_its_stored_visits(resumed_harness):
    (patrol,) = list_new_events(resumed_harness, "patrol", patrol_id="noon")
    assert patrol["state"] == "ended"
    assert patrol["started"] == load_records()["Patrol/[]"]["started"]
    assert patrol["occupied"] == 3
    assert patrol["unlocated_plants"] == 1


def test_open_zone_alert_is_not_raised_again_and_clears_on_harvest(resumed_harness):
    stored_alert = load_records()[f'Raised/["{LEVEL_1}", "finding", "magnesium"]']
    (alert,) = list_new_events(resumed_harness, "alert", zone=LEVEL_1, label="magnesium")
    assert alert["state"] == "cleared"
    assert alert["since"] == stored_alert["since"]
    assert stored_alert["words"] in alert["message"]


def test_open_fault_clears_when_frames_are_usable(resumed_harness):
    (alert,) = list_new_events(resumed_harness, "alert", condition="unusable_frames")
    assert alert["state"] == "cleared"


@pytest.mark.parametrize("zone", [LEVEL_1, LEVEL_2])
def test_zone_is_overdue_since_its_stored_coverage_time(resumed_harness, zone):
    alert = list_new_events(resumed_harness, "alert", condition="overdue", zone=zone, state="raised")[0]
    assert alert["since"] == load_records()[f'Covered/["{zone}"]']["time"]


def test_drift_is_measured_against_the_stored_reference(resumed_harness):
    (alert,) = list_new_events(resumed_harness, "alert", condition="fading_light")
    assert alert["state"] == "raised"


def test_rewritten_records_keep_their_keys_and_field_names(resumed_harness):
    stored_fields = group_field_names_by_record_type(load_records())
    current_fields = group_field_names_by_record_type(load_records(resumed_harness.state_directory / "outbox.sqlite"))
    assert current_fields.keys() == RECORD_TYPES
    for record_type in RECORD_TYPES:
        assert stored_fields[record_type] <= current_fields[record_type], record_type


def test_stored_clock_reveals_that_the_time_was_set_back(tmp_path):
    """Without the `Clock` record, the patrol would count as recently active and stay open."""
    with open_stored_station(tmp_path, [load_image("healthy")]) as harness:
        clock = ShiftedClock(tmp_path)
        clock.set_time(datetime(2025, 6, 1, tzinfo=UTC))
        harness.environment |= clock.environment
        start_station(harness)
        (patrol,) = wait_until(lambda: list_new_events(harness, "patrol", patrol_id="noon"))
    assert patrol["state"] == "ended"


def test_last_good_settings_restore_models_layout_and_baseline(tmp_path):
    with open_stored_station(tmp_path, [load_image("magnesium")]) as harness:
        expected_settings_sha256 = compute_settings_sha256(harness.settings)
        harness.settings.write_text("site: [")
        (tmp_path / "layout.yaml").unlink()
        shutil.rmtree(tmp_path / "models")
        shutil.rmtree(tmp_path / "calibration")
        start_station(harness)
        trigger_and_wait(harness, "restored", 1, 2)
        (plant,) = list_new_events(harness, "plant")
        status = harness.stop()
    (stored_payload,) = query_outbox("SELECT payload FROM events WHERE topic LIKE '%/plant'")[0]
    assert "not valid YAML" in status["settings_error"]
    assert status["settings_sha256"] == expected_settings_sha256
    assert status["models_sha256"] == json.loads(stored_payload)["models_sha256"]
    assert plant["cultivar"] == "lollo"
    assert plant["baseline"] == "green"
    assert plant["diagnosis"]["label"] == "magnesium"
