"""Which messages are stored, which are rejected, and which are requested again."""

import json
import random
from datetime import UTC, datetime, timedelta
from itertools import batched

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from leafwatch import SettingsError
from leafwatch_center.database.tables import metadata
from support.fake_station import FakeStation, make_jpeg
from support.fault_scenarios.malformed_input import mutate_bytes

PAGE_PATHS = ["/", "/racks", "/plants", "/line", "/alerts", "/review", "/report", "/metrics", "/api/review/queue"]


def list_gaps(center):
    return sorted((gap["from_seq"], gap["to_seq"], gap["state"]) for gap in center.get_json("delivery")["gaps"])


def generate_hour_of_events(station, start):
    rng = random.Random(1)
    messages = []
    for minute in range(60):
        station.time = start + timedelta(minutes=minute)
        patrol_index, slot = divmod(minute, 7)
        condition = rng.choice(["healthy", "magnesium", "novel", "empty"])
        messages += [
            station.make_slot_observation(slot, f"patrol-{patrol_index}", condition, plant_id=f"plant-{slot}"),
            station.make_alert(rng.choice(["raised", "cleared"]), label=rng.choice("abc")),
            station.make_head(),
        ]
    return messages


def get_derived_state(center, station_name):
    station_id = next(station["id"] for station in center.get_json("stations") if station["name"] == station_name)
    slots = center.get_json(f"stations/{station_id}/racks")["levels"][0]["slots"]
    (summary,) = center.get_json("report", station=station_id)["stations"]
    alerts = [alert for alert in center.get_json("alerts") if alert["station_id"] == station_id]
    return {
        "slots": [(slot["look"], slot["change"]) for slot in slots],
        "verdicts": summary["verdicts"],
        "grades": summary["grades"],
        "alerts": [(alert["label"], alert["time"]) for alert in alerts],
    }


def test_migrations_produce_the_current_schema_and_a_later_version_is_rejected(make_center, station):
    center = make_center()
    center.ingest_messages(station.make_plant())
    with center.database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []

    reopened = make_center()
    assert reopened.database.id == center.database.id
    assert reopened.get_json("delivery")["events"] == 1

    with center.database.begin_write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(SettingsError, match="from a later leafwatch"):
        make_center()


def test_derived_state_does_not_depend_on_message_order_or_duplicates(center):
    def ingest_in_batches(messages):
        for batch in batched(messages, 25, strict=False):
            center.ingest_messages(*batch)

    start = datetime.now(UTC) - timedelta(hours=2)
    ingest_in_batches(generate_hour_of_events(FakeStation("in-order"), start))
    expected_state = get_derived_state(center, "in-order")
    for key, value in expected_state.items():
        assert value, key

    for seed in range(3):
        name = f"shuffled-{seed}"
        messages = 2 * generate_hour_of_events(FakeStation(name), start)
        random.Random(seed).shuffle(messages)
        ingest_in_batches(messages)
        assert get_derived_state(center, name) == expected_state
    delivery = center.get_json("delivery")
    assert delivery["events"] == 720
    assert delivery["repeats"] == 540


def test_setting_the_station_clock_back_does_not_restore_an_old_state(center, station):
    center.ingest_messages(station.make_slot_observation(1, "a"), station.make_alert("cleared"))
    station.time = datetime.now(UTC) - timedelta(hours=24)
    center.ingest_messages(station.make_slot_observation(1, "b", "magnesium"), station.make_alert())
    assert center.get_json("stations/1/racks")["racks"] == {"1": {"affected": 1}}
    assert len(center.get_json("alerts")) == 1


def test_invalid_messages_are_rejected_and_do_not_block_valid_ones(center, station):
    topic, valid_payload = station.make_plant(trigger_id="a\0b", rack="\0", slot=1)
    invalid_messages_by_reason = {
        "Invalid JSON": (topic, valid_payload[:-9]),
        "utf-8": (topic, b"\xff"),
        "over the limit of 5 MB": (topic, b" " * 5_000_001),
        "site and station do not match": (topic.replace("robot-1", "robot-2"), valid_payload),
        "event type 'plant' does not match": (topic.replace("plant", "alert"), valid_payload),
        "verdict": station.make_plant(verdict="fine"),
        "no time zone": station.make_plant(time="2027-01-05T08:00:00"),
        "out of range": station.make_plant(seq=2**70),
        "plant_id has length 201": station.make_plant(plant_id="x" * 201),
        "not a JPEG": station.make_image("a", b"<script>"),
        "truncated": station.make_image("b", make_jpeg()[:-20]),
        "over the limit of 20 MB": station.make_image("c", b"x" * 20_000_001),
    }
    unknown_topic, unknown_payload = station.make_event("humidity", percent=71)
    center.ingest_messages(
        *invalid_messages_by_reason.values(),
        (topic, valid_payload),
        (unknown_topic, unknown_payload),
        (f"{station.topic}/status", b""),
        station.make_status(stream=""),
    )

    delivery = center.get_json("delivery")
    assert delivery["set_aside"] == 12
    for reason, dead_letter in zip(invalid_messages_by_reason, reversed(delivery["latest_set_aside"]), strict=True):
        assert reason in dead_letter["reason"]
    assert center.get_json("events")["events"] == [json.loads(valid_payload), json.loads(unknown_payload)]
    (stored_station,) = center.get_json("stations")
    assert stored_station["status"] is None


def test_fuzzed_messages_do_not_break_ingestion_or_pages(center, station):
    rng = random.Random(2)
    now = datetime.now(UTC)
    racks = [{"name": "1", "levels": 1, "rows": 1, "count": 4}]
    conditions = ["tipburn", "novel", "magnesium"]
    message_factories = [
        lambda: station.make_slot_observation(1, "p", rng.choice(conditions), image_name=str(station.seq)),
        lambda: station.make_patrol("p", now, racks),
        lambda: station.make_patrol("p", now, slots=4, occupied=1, empty=1, not_seen=2),
        lambda: station.make_head("finding", ["tipburn"]),
        station.make_alert,
        station.make_status,
    ]

    def generate_fuzzed_batch():
        messages = []
        images = []
        for _ in range(50):
            topic, payload = rng.choice(message_factories)()
            spaced_payload = json.dumps(json.loads(payload)).encode()  # the fuzzer expects spaces after separators
            messages.append((topic, spaced_payload))
            images.append(station.make_image(str(station.seq - 1)))
        return [(topic, mutate_bytes(rng, payload)) for topic, payload in messages] + images

    for _ in range(4):
        for _ in range(5):
            center.ingest_messages(*generate_fuzzed_batch())
        center.claim_replay_ranges()
        for path in [*PAGE_PATHS, "/plants/robot-1-1-1-1"]:
            assert center.client.get(path).status_code == 200, path
    delivery = center.get_json("delivery")
    assert delivery["events"] > 50
    assert delivery["set_aside"] > 50


def test_gaps_up_to_sent_seq_are_requested_until_filled(center, station):
    events = [station.make_plant() for _ in range(12)]
    center.ingest_messages(events[2], events[3], events[6], events[11], station.make_status(sent_seq=9, backlog=2))
    assert center.claim_replay_ranges() == [(1, 2), (5, 6), (8, 9)]
    assert center.claim_replay_ranges() == []

    center.ingest_messages(events[0], events[1], events[4])
    assert center.claim_replay_ranges() == [(6, 6)]

    center.ingest_messages(*events, station.make_status())
    assert center.claim_replay_ranges(elapsed_s=1000) == []
    assert list_gaps(center) == []


def test_expired_and_unanswered_gaps_are_reported(center, station):
    station.seq = 10**12
    center.ingest_messages(station.make_plant(), station.make_status(oldest_seq=101))
    for hours in range(1, 5):
        assert center.claim_replay_ranges(elapsed_s=3600 * hours) == [(10**12 - 1999, 10**12)]
    assert list_gaps(center) == [(1, 100, "no_longer_kept"), (101, 10**12, "unanswered")]
    assert "the station no longer has them" in center.client.get("/").text

    center.ingest_messages(station.make_last_will())
    assert center.claim_replay_ranges(elapsed_s=100_000) == []


def test_event_resent_in_a_new_stream_counts_once_and_the_old_stream_tail_is_requested(center, station):
    first, _, third = (station.make_plant() for _ in range(3))
    restored_station = FakeStation(stream="restored")
    resent_third = restored_station.make_plant(id=json.loads(third[1])["id"])
    center.ingest_messages(first, third, resent_third, restored_station.make_status())
    assert center.claim_replay_ranges() == [(2, 2), (4, 2003)]
    assert center.claim_replay_ranges() == []
    assert center.get_json("report")["stations"][0]["verdicts"] == {"healthy": 2}


def test_missing_image_is_requested_three_times(center, station):
    center.ingest_messages(
        station.make_image("a"),
        station.make_plant("novel", "a"),
        station.make_plant("novel", "b"),
        station.make_status(),
    )
    assert center.claim_replay_ranges() == []
    for elapsed_s in (30, 1000, 10_000):
        assert center.claim_replay_ranges(elapsed_s) == [(2, 2)]
    assert center.claim_replay_ranges(elapsed_s=100_000) == []

    center.ingest_messages(station.make_image("b"), station.make_image("b"))
    assert center.get_json("review/progress")["waiting"] == 2


def test_station_health_follows_its_status(center, station):
    def ingest_and_get_health(message, **options):
        center.ingest_messages(message, **options)
        return center.get_json("stations")[0]["health"]

    an_hour_ago = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    assert ingest_and_get_health(station.make_status(time=an_hour_ago), is_retained=True) == "silent"
    assert ingest_and_get_health(station.make_status()) == "online"
    assert ingest_and_get_health(station.make_status(faults=["camera"])) == "faulty"
    assert ingest_and_get_health(station.make_last_will()) == "offline"
    assert center.get_json("stations")[0]["status"]["faults"] == ["camera"]
    assert ingest_and_get_health(station.make_status(state="offline", reason="stopped")) == "stopped"
