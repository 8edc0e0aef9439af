"""The rack map, the line report, the shift report, CSV exports and metrics."""

import csv
import io
import random
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from leafwatch_center.reports import csv_export
from support.fake_station import FakeStation

INJECTION_TEXT = "=cmd|' /C calc'!A0;@x <script>alert(1)</script> @channel [a](b) é/.."


def ingest_patrol(center, station, patrol_id, conditions):
    center.ingest_messages(
        *(station.make_slot_observation(slot, patrol_id, condition) for slot, condition in enumerate(conditions, 1))
    )


def test_rack_map_shows_each_state_and_change(center, station):
    now = datetime.now(UTC)
    station.time = now - timedelta(hours=40)
    ingest_patrol(center, station, "a", ["healthy", "magnesium", "healthy", "healthy", "magnesium", "empty", "healthy"])
    station.time = None
    racks = [{"name": "1", "levels": 2, "rows": 2, "count": 5}]
    center.ingest_messages(station.make_patrol("b", now - timedelta(hours=1), racks))
    ingest_patrol(center, station, "b", ["tipburn", "healthy", "novel", "empty", "magnesium", "healthy"])
    center.ingest_messages(station.make_slot_observation(8, "b", also_slots=[9]))

    rack_map = center.get_json("stations/1/racks")
    top_level, bottom_level = rack_map["levels"]
    assert {slot["look"] for slot in top_level["slots"]} == {"not_seen"}
    assert [(slot["look"], slot["change"]) for slot in bottom_level["slots"]] == [
        ("affected", "newly_affected"),
        ("healthy", "recovered"),
        ("unsure", "newly_unsure"),
        ("empty", "emptied"),
        ("affected", None),
        ("healthy", "planted"),
        ("stale", None),
        ("healthy", None),
        ("healthy", None),
        ("not_seen", None),
    ]
    expected_counts = {"affected": 2, "healthy": 4, "unsure": 1, "empty": 1, "stale": 1, "not_seen": 11}
    assert rack_map["racks"] == {"1": expected_counts}
    changed_slots = center.get_json("overview")["changes"]["first"]
    assert [slot["slot"] for slot in changed_slots] == ["1", "3", "2", "4", "6"]
    views = center.get_json("plants/robot-1-1-1-2")["views"]
    assert [view["event"]["verdict"] for view in views] == ["healthy", "affected"]


def test_trays_and_named_slots_are_mapped_without_a_layout(center, station):
    center.ingest_messages(
        station.make_plant(tray=7, tray_slot=10),
        station.make_plant(tray=7, tray_slot=2),
        station.make_head(grade=None, passed=None, rack="A", slot="left-3"),
    )
    tray_slots = center.get_json("stations/1/racks", rack="")["levels"][0]["slots"]
    assert [slot["slot"] for slot in tray_slots] == ["2", "10"]
    assert "slot left-3: healthy" in center.client.get("/racks?rack=A").text


def test_reports_csv_exports_and_metrics_agree_with_the_events(center, station, monkeypatch):
    monkeypatch.setattr(csv_export, "ROWS_PER_CHUNK", 7)
    rng = random.Random(3)
    current_minute = datetime.now(UTC).replace(second=0, microsecond=0)
    heads = []
    messages = []
    for _ in range(300):
        station.time = current_minute - timedelta(minutes=rng.randrange(1, 5000))
        cause = rng.choice([None, None, "finding", "late"])
        findings = ["tipburn"] if cause == "finding" else []
        heads.append((station.time, cause))
        messages += [station.make_plant(), station.make_head(cause, findings)]
    center.ingest_messages(*messages)

    for _ in range(5):
        start, end = sorted(time for time, _ in rng.sample(heads, 2))
        period = {"start": start, "end": end}
        causes = [cause for time, cause in heads if start <= time < end]
        (summary,) = center.get_json("report", **period)["stations"]
        assert summary["reject_rate"] == pytest.approx(1 - causes.count(None) / len(causes))
        assert summary["reasons"].get("tipburn", 0) == causes.count("finding")
        assert summary["reasons"].get("late", 0) == causes.count("late")
        for sheet in ("heads", "plants"):
            csv_lines = center.client.get(f"/api/export/{sheet}.csv", params=period).text.splitlines()
            assert len(csv_lines) == 1 + len(causes)

    rejected_count = sum(cause is not None for _, cause in heads)
    line_report = center.get_json("stations/1/line", hours=168)
    assert line_report["rejected"] == rejected_count
    assert sum(step["rejected"] for step in line_report["steps"]) == rejected_count

    families = text_string_to_metric_families(center.client.get("/metrics").text)
    samples = {
        (sample.name, sample.labels.get("result")): sample.value for family in families for sample in family.samples
    }
    assert samples["leafwatch_events_total", None] == 600
    assert samples["leafwatch_heads_total", "rejected"] == rejected_count


def test_metrics_report_component_health_and_alert_counts(center, station):
    center.ingest_messages(station.make_alert())
    lines = center.client.get("/metrics").text.splitlines()
    assert 'leafwatch_center_ok{part="intake"} 1.0' in lines
    assert 'leafwatch_alerts{state="open"} 1.0' in lines
    assert 'leafwatch_alerts{state="snoozed"} 0.0' in lines


def test_naive_period_is_interpreted_in_the_configured_time_zone(make_center, station):
    center = make_center(timezone="Asia/Tokyo")
    station.time = datetime(2027, 1, 4, 23, 30, tzinfo=UTC)
    center.ingest_messages(station.make_plant())
    period = {"start": "2027-01-05T08:00", "end": "2027-01-05T09:00"}
    assert center.get_json("report", **period)["stations"][0]["verdicts"] == {"healthy": 1}
    assert "2027-01-05T08:30:00+09:00" in center.client.get("/api/export/plants.csv", params=period).text


def test_untrusted_text_is_escaped_in_html_and_csv(center):
    station = FakeStation("<i>robot")
    center.ingest_messages(
        station.make_slot_observation(1, INJECTION_TEXT, "tipburn", rack=INJECTION_TEXT, plant_id=INJECTION_TEXT),
        station.make_alert(zone=INJECTION_TEXT, message=INJECTION_TEXT),
        station.make_head("finding", [INJECTION_TEXT], grade=INJECTION_TEXT),
        (f"{station.topic}/events/<script>", b"<script>"),
    )
    center.post_json("alerts/1/notes", text=INJECTION_TEXT)

    plant_path = center.client.get("/plants").text.split('class="tile" href="')[1].split('"')[0]
    for path in ("/", "/racks", "/plants", plant_path, "/line", "/alerts", "/alerts/1", "/report"):
        html = center.client.get(path).raise_for_status().text
        assert "&lt;script&gt;" in html, path
        assert "<script>" not in html, path
        assert "<i>robot" not in html, path
    for sheet in ("plants", "heads", "alerts"):
        text = center.client.get(f"/api/export/{sheet}.csv").content.decode("utf-8-sig")
        assert "é" in text
        for delimiter in ",;":
            cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
            formula_cells = [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
            assert formula_cells == []
