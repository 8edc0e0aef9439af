"""Plant history and zone alerts. The state is serialized and reloaded between all steps, as in a restart."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box
from leafwatch.messages.commands import HarvestCommand
from leafwatch.patrol.locator import PlantLocation
from leafwatch.patrol.session import PatrolSession
from leafwatch.patrol.slot_map import Slot, SlotMap
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.layout import Layout
from leafwatch.settings.schema import StationSettings
from leafwatch.storage.outbox import EventBatch, Outbox
from support.results import MAGNESIUM, make_defects, make_plant_result, make_track_result

SLOT_COUNT = 20
GRID = {"origin_m": (0, 0), "pitch_m": 0.2, "count": SLOT_COUNT}
RACK = {"name": "3", "levels": 2, "cultivar": "lollo", **GRID}
RACK_LAYOUT = {"racks": [RACK]}
TRAY_LAYOUT = {"trays": [{"first_marker": 0, "last_marker": 9, "marker_mm": 40, **GRID}]}
SETTINGS = StationSettings(
    site="s", station="t", source={"kind": "simulator"}, evidence={"quota_mb": 0}, patrol={"layout": __file__}
)
SEEDLING_BOX = Box(450, 450, 550, 550)
# A patrol is a string with one symbol per slot. In addition to these, "." is unobserved and "_" is empty.
RESULTS_BY_SYMBOL = {
    "h": make_plant_result(),
    "m": make_plant_result(diagnosis=MAGNESIUM),
    "y": make_plant_result(diagnosis=MAGNESIUM, defects=make_defects("yellow", 80)),
    "w": make_plant_result(diagnosis=MAGNESIUM, defects=make_defects("wilting", 80)),
    "t": make_plant_result(defects=make_defects("tipburn", 12)),
    "T": make_plant_result(defects=make_defects("tipburn", 12, 4)),
    "n": make_plant_result(not_checked=("tipburn",)),
    "?": make_plant_result(uncertainty_reason="ambiguous"),
    "s": make_plant_result(SEEDLING_BOX),
    "S": make_plant_result(SEEDLING_BOX, diagnosis=MAGNESIUM),
}


def locate_on_level_2(number):
    return PlantLocation(Slot("3", 2, number))


class SessionHarness:
    """Creates a new `PatrolSession` from an in-memory outbox for each step."""

    def __init__(self, layout=RACK_LAYOUT):
        self.slot_map = SlotMap(Layout(**layout))
        self.outbox = Outbox(None)
        self.time = datetime.now(UTC)
        self._events = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.outbox.database.close()

    def run_step(self, step):
        """Call `step(session)`, and return the resulting alerts as strings such as "magnesium raised"."""
        recorder = EventRecorder(SETTINGS)
        step(PatrolSession(self.slot_map, SETTINGS, recorder, self.outbox.load_state()))
        last_number = self.outbox.last_number
        self.outbox.append(recorder.pop_batch(), SETTINGS.site, SETTINGS.station)
        rows = [row for queue in ("alerts", "events") for row in self.outbox.list_unsent(queue, last_number, 1000)]
        self._events = [json.loads(row.payload) for row in rows]
        return [f"{event['label'] or event['condition']} {event['state']}" for event in self.get_events("alert")]

    def run_patrol(self, symbols, locate=locate_on_level_2, ends_patrol=True):
        """The slots after `symbols` hold healthy plants."""

        def record_slots(session):
            for number, symbol in enumerate(symbols.ljust(SLOT_COUNT, "h"), start=1):
                if symbol == "_":
                    session.record_empty_slot(locate(number).home_slot, self.time)
                elif symbol != ".":
                    session.record_plant(make_track_result(RESULTS_BY_SYMBOL[symbol], self.time), locate(number))
            if ends_patrol:
                session.end_patrol()

        self.time += timedelta(minutes=1)
        return self.run_step(record_slots)

    def restart_session(self):
        return self.run_step(lambda _session: None)

    def get_events(self, event_type):
        """Return those of the latest step."""
        return [event for event in self._events if event["type"] == event_type]


@pytest.fixture
def station():
    with SessionHarness() as harness:
        yield harness


@pytest.mark.parametrize(
    "patrols",
    [
        [("m", []), ("mm", ["magnesium raised"]), ("mmmmmm", []), ("mm", []), ("m", ["magnesium cleared"]), ("m", [])],
        [("mmm", ["magnesium raised"]), ("???", []), ("...", []), ("h", ["magnesium cleared"])],
        [("mm", ["magnesium raised"]), ("hh" + "." * 18, []), ("h", ["magnesium cleared"])],
        [("t" * 20, []), ("TT", ["tipburn raised"]), ("n" * 20, []), ("h", ["tipburn cleared"])],
        [("?" * 11, ["mostly_unsure raised"]), ("?" * 8, []), ("." * 19, []), ("??", ["mostly_unsure cleared"])],
        [("mmmm", ["magnesium raised"]), ("s" * 20, ["magnesium cleared"])],
        [("mmmm", ["magnesium raised"]), ("_" * 20, ["magnesium cleared"])],
        [("mmmm", ["magnesium raised"]), ("SSS" + "s" * 17, ["magnesium cleared", "magnesium raised"])],
        [("yyy", ["magnesium raised"]), ("yyy", []), ("www", ["wilting raised"])],
    ],
)
def test_zone_alert_is_raised_once_and_cleared_only_by_evidence(station, patrols):
    for symbols, expected_alerts in patrols:
        assert station.run_patrol(symbols) == expected_alerts, symbols


def test_alert_has_location_finding_onset_and_advice(station):
    station.run_patrol("m")
    onset = station.time
    station.run_patrol("m_m.m")
    (alert,) = station.get_events("alert")
    finding = "yellowing between the veins of old leaves (suspected magnesium deficiency)"
    assert alert["message"].startswith(f"rack 3, level 2: {finding} on 3 of 19 plants (16%) since ")
    assert alert["message"].endswith(alert["advice"])
    assert datetime.fromisoformat(alert["since"]) == onset
    assert alert["locations"][1] == "rack 3, level 2, slot 3"


def test_ended_patrol_reports_coverage(station):
    station.run_patrol("m_m.m")
    ended = station.get_events("patrol")[-1]
    assert ended["slots"] == 40
    assert ended["occupied"] == 18
    assert ended["empty"] == 1
    assert ended["not_seen"] == 21
    assert ended["coverage"] == 0.475
    assert ended["zones"][0]["not_seen_slots"] == ["rack 3, level 2, slot 4"]


def test_plant_keeps_history_until_harvested_or_replaced(station):
    station.run_patrol("mmmm")
    first_plants = station.get_events("plant")
    station.run_patrol("m_S?")
    assert [(event["slot"], event["gone"], event["gone_plant_id"]) for event in station.get_events("slot")] == [
        (2, "harvested", first_plants[1]["plant_id"]),
        (3, "replaced", first_plants[2]["plant_id"]),
    ]
    station.run_patrol("mmSm")
    last_plants = station.get_events("plant")
    for field in ("plant_id", "since", "first_seen"):
        is_unchanged = [first_plants[index][field] == last_plants[index][field] for index in range(4)]
        assert is_unchanged == [True, False, False, True], field


def test_closed_canopy_counts_for_every_covered_slot_and_its_diameter_is_ignored(station):
    slots = [Slot("3", 2, number) for number in range(1, SLOT_COUNT + 1)]

    def record_canopy(session):
        session.record_plant(make_track_result(RESULTS_BY_SYMBOL["m"]), PlantLocation(slots[0]), slots[1:])
        session.end_patrol()

    assert station.run_step(record_canopy) == ["magnesium raised"]
    assert len(station.get_events("plant")) == 1
    assert station.get_events("alert")[0]["plants"] == SLOT_COUNT
    assert station.run_patrol("S" * SLOT_COUNT) == []
    assert station.get_events("slot") == []


def test_harvest_command_removes_plants_and_clears_their_alert(station):
    station.run_patrol("mmm")
    harvested_id = station.get_events("plant")[0]["plant_id"]
    slots = station.slot_map.select_harvested_slots(HarvestCommand(type="harvest", rack=3, level=2))
    assert station.run_step(lambda session: session.record_harvest(slots)) == ["magnesium cleared"]
    assert station.run_patrol("?") == []
    assert station.get_events("plant")[0]["plant_id"] != harvested_id


def test_plants_move_with_their_tray():
    with SessionHarness(RACK_LAYOUT | TRAY_LAYOUT) as station:
        station.run_patrol("mmm", lambda number: PlantLocation(Slot("3", 1, number), Slot(None, 7, number)))
        plants_before = station.get_events("plant")
        station.run_patrol("mmm", lambda number: PlantLocation(Slot("3", 2, 21 - number), Slot(None, 7, number)))
        plants_after = station.get_events("plant")
        assert [plant["plant_id"] for plant in plants_after] == [plant["plant_id"] for plant in plants_before]
        assert plants_after[0]["location"] == "rack 3, level 2, slot 20 (tray 7, slot 1)"
        assert station.get_events("alert")[0]["since"] == plants_before[0]["time"]
        alerts = station.run_patrol("h", lambda number: PlantLocation(Slot("3", 1, number), Slot(None, 8, number)))
        assert alerts == ["magnesium cleared"]


def test_patrol_resumes_after_restart_and_reports_no_slot_twice(station):
    station.run_patrol("h" * 10 + "." * 10, ends_patrol=False)
    patrol_id = station.get_events("patrol")[0]["patrol_id"]
    station.run_patrol("." * 5)
    plants = station.get_events("plant")
    assert {plant["patrol_id"] for plant in plants} == {patrol_id}
    assert [plant["slot"] for plant in plants] == list(range(11, 21))
    assert station.get_events("patrol")[0]["occupied"] == SLOT_COUNT


def test_overdue_alert_is_raised_once_and_cleared_when_most_of_zone_is_observed():
    def locate_on_level_1(number):
        return PlantLocation(Slot("3", 1, number))

    def check_overdue(session):
        session.alerts.check_overdue(station.time)

    with SessionHarness({"racks": [RACK | {"levels": 1}]}) as station:
        station.restart_session()
        station.time += timedelta(hours=37)
        assert station.run_step(check_overdue) == ["overdue raised"]
        assert station.run_step(check_overdue) == []
        assert station.run_patrol("." * 15, locate_on_level_1) == []
        assert station.run_patrol("h", locate_on_level_1) == ["overdue cleared"]


def test_alert_is_cleared_when_zone_is_removed_from_layout(station):
    station.run_patrol("mmm")
    station.slot_map = SlotMap(Layout(**TRAY_LAYOUT))
    assert station.restart_session() == ["magnesium cleared"]


def test_stored_keys_and_field_names_are_stable(station):
    time = "2027-01-04T08:00:00Z"
    records = {
        'Resident/["3", 2, 1]': {
            "plant_id": "p",
            "first_seen": time,
            "first_patrol": 1,
            "cultivar": "lollo",
            "slot": ["3", 2, 1],
            "diameter_px": 400,
            "last_patrol": 1,
            "is_unsure": False,
            "cases": {"magnesium": {"kind": "deficiency", "tested_on_real": False, "severity": 1.0, "since": time}},
            "unsettled": [],
        },
        'Visit/["3", 2, 1]': {"patrol": 1, "time": time, "state": "occupied"},
        'Raised/["rack 3, level 2", "finding", "magnesium"]': {
            "zone": "rack 3, level 2",
            "condition": "finding",
            "label": "magnesium",
            "tested_on_real": False,
            "words": "x",
            "since": time,
            "plant_ids": ["p"],
        },
        'Covered/["rack 3, level 2"]': {"time": time},
        "Clock/[]": {"time": time},
        "Patrol/[]": {
            "number": 1,
            "id": None,
            "started": None,
            "last_active": None,
            "was_ordered": False,
            "unlocated_plants": 0,
        },
    }
    state = {key: json.dumps(record) for key, record in records.items()}
    station.outbox.append(EventBatch(state_changes=state), SETTINGS.site, SETTINGS.station)

    assert station.run_patrol("mmm") == []
    assert station.get_events("plant")[0]["plant_id"] == "p"
    assert station.get_events("plant")[0]["since"] == {"magnesium": time}
    rewritten_state = station.outbox.load_state()
    for key, record in records.items():
        assert rewritten_state[key] != state[key]
        assert json.loads(rewritten_state[key]).keys() == record.keys()


@given(st.lists(st.text("?.", min_size=SLOT_COUNT, max_size=SLOT_COUNT), min_size=1, max_size=2))
def test_unsure_and_unobserved_plants_never_clear_an_alert(patrols):
    with SessionHarness() as station:
        assert station.run_patrol("mm") == ["magnesium raised"]
        for symbols in patrols:
            assert "magnesium cleared" not in station.run_patrol(symbols)
