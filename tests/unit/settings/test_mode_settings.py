"""Validation of the layout file, and of the `patrol`, `line` and `alerts` sections."""

import time

import pytest

from leafwatch import SettingsError
from leafwatch.patrol.slot_map import Slot, SlotMap
from leafwatch.settings.loader import load_station_config
from leafwatch.settings.profiles import BUNDLED_CALIBRATION_DIRECTORY

STATION = "site: farm\nstation: a\nmm_per_px: 0.5\nsource: {kind: genicam, trigger: software}\n"
PATROL = STATION + "patrol: {layout: layout.yaml}\n"
RACK = "racks:\n  - {name: 3, origin_m: [0, 0], pitch_m: 0.2, count: 10, levels: 2}\n"
TRAY = "  - {first_marker: 0, last_marker: 9, marker_mm: 40, origin_m: [0, 0], pitch_m: 0.2, count: 5}\n"


@pytest.fixture
def load_config(tmp_path):
    def load_text(station, layout=RACK):
        (tmp_path / "layout.yaml").write_text(layout)
        (tmp_path / "station.yaml").write_text(station)
        return load_station_config(tmp_path / "station.yaml")

    return load_text


def test_example_layout_loads():
    slot_map = SlotMap(load_station_config(BUNDLED_CALIBRATION_DIRECTORY / "patrol.yaml").layout)
    assert len(slot_map.zone_by_slot) == 400
    assert len(slot_map.zones) == 7
    assert slot_map.zone_by_slot[Slot("2", 4, 50)].cultivar == "lollo rosso"


@pytest.mark.parametrize(
    ("layout", "expected_message"),
    [
        ("", "requires 'racks' or 'trays'"),
        (RACK.replace("0.2", "200"), "line 2: racks.pitch_m: should be less than or equal to 5"),
        (RACK.replace("0.2", "0,2"), "line 2"),
        (RACK.replace("- ", ""), "line 1: racks: expected a list"),
        (RACK + RACK[7:], "two racks are named 3"),
        (RACK + RACK[7:].replace("3", "4"), "two racks have origin_m [0.0, 0.0]"),
        ("trays:\n" + 2 * TRAY, "two trays have the marker 0"),
        (RACK + "zones:\n  - name: z\n    rack: 4", "line 5: zones.rack: no such rack"),
        (RACK + "zones:\n  - {name: z, rack: 3, levels: 3}", "rack 3 has 2 levels"),
        (RACK + "zones:\n  - {name: z, rack: 3, last_slot: 11}", "last_slot (11) exceeds the 10 slots of rack 3"),
        (RACK + "zones:\n  - {name: z, rack: 3, first_slot: 5, last_slot: 4}", "first_slot (5) must not exceed"),
        (
            RACK + "zones:\n  - {name: y, rack: 3}\n  - {name: z, rack: 3, levels: 2}",
            "line 5: zones: level 2, slot 1 is",
        ),
        (RACK.replace("count: 10", "count: 10000000000"), "over the limit of 200000 slots"),
    ],
)
def test_invalid_layout_is_rejected_quickly_with_its_line_number(load_config, layout, expected_message):
    start_s = time.monotonic()
    with pytest.raises(SettingsError, match=r"layout\.yaml") as error_info:
        load_config(PATROL, layout)
    assert expected_message in str(error_info.value)
    assert time.monotonic() - start_s < 1


@pytest.mark.parametrize(
    ("station", "expected_message"),
    [
        (PATROL.replace("software", "free_run"), "racks require 'position'"),
        (PATROL.replace("yaml}", "yaml, position: {topic: a/#/b}}"), "expected an MQTT topic"),
        (PATROL.replace("yaml}", "yaml, position: {topic: a}}").replace("mm_per_px: 0.5", ""), "requires 'mm_per_px'"),
        (PATROL + "line: {}", "either 'patrol' or 'line'"),
        (STATION + "line: {modbus: {port: 502}}", "line.modbus.host: is missing"),
        (STATION + "line: {modbus: {host: plc.local}}", "this device's IP address"),
        (STATION + "line: {numbering: station}", "requires a camera with 'trigger: hardware'"),
        (STATION.replace("software", "free_run") + "line: {}", "a line requires a camera with"),
        (STATION + "line: {grades: [{name: A}, {name: a}]}", "two grades are named 'a'"),
        (STATION + "line: {grades: [{name: Reject}]}", "choose another name"),
        (STATION + "line: {grades: [{name: A, most_affected_share: 0.1}]}", "requires 'allow'"),
        (STATION + "line: {grades: [{name: A, allow: any, most_affected_share: 5}]}", "less than or equal to 1"),
        (STATION + "line: {unsure_grade: pass}", "an unsure head never passes"),
        (STATION + "line:\n  recipes:\n    7: {baselin: x}", "line 7: line.recipes.7.baselin: unknown key"),
        (STATION.replace("mm_per_px: 0.5", "") + "line: {grades: [{name: A, least_diameter_mm: 9}]}", "'mm_per_px'"),
        (STATION + "alerts: {share: 0.1, clear_share: 0.1}", "below 'share'"),
    ],
)
def test_invalid_mode_settings_are_rejected(load_config, station, expected_message):
    with pytest.raises(SettingsError) as error_info:
        load_config(station)
    assert expected_message in str(error_info.value)
