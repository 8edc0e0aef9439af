"""The center's ingestion rate and page latency at ten million events, for docs/performance.md.

Needs PYTHONPATH=tests.
"""

import argparse
import gc
import itertools
import statistics
import sys
import time
import uuid
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from multiprocessing import Process
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from leafwatch_center.database.connection import Database
from leafwatch_center.ingestion.batches import store_batch
from leafwatch_center.messages.parsing import parse_message
from leafwatch_center.repositories.counters import STORED_EVENTS, load_counters
from leafwatch_center.settings import load_center_settings
from support.center import CenterProcess
from support.fake_station import FakeStation, make_jpeg
from support.mosquitto import Mosquitto
from support.polling import wait_until
from support.postgres import PostgresServer

ROBOT_COUNT = 40
LINE_COUNT = 10
HISTORY = timedelta(days=30)
RACKS = [{"name": str(number), "levels": 5, "rows": 4, "count": 50} for number in range(1, 6)]
CONDITIONS = ["healthy"] * 95 + ["magnesium"] * 2 + ["tipburn"] * 2 + ["novel"]
LIVE_EVENTS_PER_S = 2000
LIVE_DURATION_S = 60
QUEUED_EVENT_COUNT = 80_000
JPEG = make_jpeg()


def choose_condition(station):
    """Return a random condition, and the name of the plant's image. A healthy plant has no image."""
    condition = station.rng.choice(CONDITIONS)
    return condition, None if condition == "healthy" else station.generate_id()


def generate_patrol_messages(station):
    for patrol_index in itertools.count():
        started = station.time or datetime.now(UTC)
        patrol_id = f"patrol-{patrol_index}"
        yield station.make_patrol(patrol_id, started, RACKS)
        for rack, level in itertools.product("12345", range(1, 6)):
            for slot in range(1, 201):
                condition, image_name = choose_condition(station)
                yield station.make_slot_observation(slot, patrol_id, condition, rack, level, image_name=image_name)
                if image_name:
                    yield station.make_image(image_name, JPEG)
            if station.rng.random() < 0.5:
                state = "raised" if station.rng.random() < 0.3 else "cleared"
                yield station.make_alert(state, zone=f"rack {rack}, level {level}")
        yield station.make_patrol(patrol_id, started, slots=5000, occupied=5000, empty=0, not_seen=0)


def generate_line_messages(station):
    while True:
        plant_id = station.generate_id()
        condition, image_name = choose_condition(station)
        yield station.make_plant(condition, image_name, plant_id=plant_id)
        if image_name:
            yield station.make_image(image_name, JPEG)
        cause = {"healthy": None, "novel": "unsure"}.get(condition, "finding")
        findings = [condition] if cause == "finding" else []
        yield station.make_head(cause, findings, [plant_id])


def create_fleet():
    """Return each station with its endless message generator."""
    robots = [FakeStation(f"robot-{index:02}", uuid.uuid4().hex) for index in range(ROBOT_COUNT)]
    lines = [FakeStation(f"line-{index:02}", uuid.uuid4().hex) for index in range(LINE_COUNT)]
    return [
        *((robot, generate_patrol_messages(robot)) for robot in robots),
        *((line, generate_line_messages(line)) for line in lines),
    ]


def count_stored_events(database):
    with database.connect() as connection:
        return load_counters(connection)[STORED_EVENTS]


def wait_for_event_count(database, event_count):
    def is_count_reached():
        time.sleep(0.05)  # frequent polling would slow the center down
        return count_stored_events(database) >= event_count

    wait_until(is_count_reached, 600)


def populate_database(database, event_count):
    """Store events spread over HISTORY, through the center's own parsing and ingestion, without a broker."""
    if count_stored_events(database) >= event_count:
        return
    gc.set_threshold(500_000)  # the default would scan each large batch many times
    fleet = create_fleet()
    start_s = time.monotonic()
    now = datetime.now(UTC)
    for batch_number in itertools.count(1):
        generated_count = sum(station.seq for station, _ in fleet)
        if generated_count >= event_count:
            break
        batch = []
        for station, messages in fleet:
            station.time = now - HISTORY * (1 - generated_count / event_count)
            batch += itertools.islice(messages, 200)
        store_batch(database, [parse_message(topic, payload) for topic, payload in batch])
        if batch_number % 50 == 0:
            print(f"{generated_count:,} events in {time.monotonic() - start_s:.0f} s", file=sys.stderr, flush=True)


def publish_events(broker_port, event_count, events_per_s):
    """Each station publishes on its own connection."""
    fleet = create_fleet()
    clients = [Client(CallbackAPIVersion.VERSION2) for _ in fleet]
    for client in clients:
        client.max_inflight_messages_set(0)
        client.connect("127.0.0.1", broker_port)
    start_s = time.monotonic()
    for seq in range(1, event_count // len(clients) + 1):
        for client, (station, messages) in zip(clients, fleet, strict=True):
            while station.seq < seq:
                client.publish(*next(messages), qos=1)
            if seq % 200 == 0:
                client.publish(*station.make_status(), qos=1, retain=True)
            client.loop_read()
        due_s = start_s + seq * len(clients) / events_per_s
        time.sleep(max(0, due_s - time.monotonic()))
    for client, (station, _) in zip(clients, fleet, strict=True):
        final_status = client.publish(*station.make_status(), qos=1, retain=True)
        while not final_status.is_published():
            client.loop()
        client.disconnect()


def get_page_paths(center):
    station_ids = {station["name"]: station["id"] for station in center.get_json("stations")}
    robot_id = station_ids["robot-17"]
    line_id = station_ids["line-03"]
    return {
        "Overview": "/",
        "Racks": f"/racks?station={robot_id}&rack=3",
        "Plants": "/plants",
        "Plant": "/plants/robot-17-3-2-77",
        "Line, an hour": f"/line?station={line_id}",
        "Line, 30 days": f"/line?station={line_id}&hours=720",
        "Alerts": "/alerts",
        "Alerts, cleared": "/alerts?state=cleared",
        "Alert": f"/alerts/{center.get_json('alerts')[0]['id']}",
        "Review": "/review",
        "Review's queue": "/api/review/queue",
        "Report, a shift": "/report",
        "Report, 30 days": f"/report?start={datetime.now(UTC) - HISTORY:%Y-%m-%dT%H:%M}",
        "Metrics": "/metrics",
    }


def measure_page_latencies(center, page_paths, should_continue, interval_s=0.0):
    """Request the pages in turn while `should_continue(sample_count)`. Return "median; maximum" in ms, by page."""
    latencies_ms = {name: [] for name in page_paths}
    for name, path in itertools.cycle(page_paths.items()):
        if not should_continue(len(latencies_ms[name])):
            break
        start_s = time.perf_counter()
        center.client.get(path).raise_for_status()
        latencies_ms[name].append(1000 * (time.perf_counter() - start_s))
        time.sleep(interval_s)
    return {name: f"{statistics.median(samples):.0f}; {max(samples):.0f}" for name, samples in latencies_ms.items()}


def measure_live_load(center, broker, database, page_paths):
    """Print the time to store events that are published at a constant rate, and return the page latencies."""
    event_count = LIVE_EVENTS_PER_S * LIVE_DURATION_S
    initial_count = count_stored_events(database)
    publisher = Process(target=publish_events, args=(broker.port, event_count, LIVE_EVENTS_PER_S))
    publisher.start()
    start_s = time.monotonic()
    latencies = measure_page_latencies(center, page_paths, lambda _: publisher.is_alive(), interval_s=0.4)
    wait_for_event_count(database, initial_count + event_count)
    print(f"{event_count:,} events, sent over {LIVE_DURATION_S} s, were stored in {time.monotonic() - start_s:.1f} s")
    return latencies


def measure_backlog_rate(center, broker, database):
    """Print the rate at which the center stores the events that the broker queued while it was down."""
    center.stop()
    publish_events(broker.port, QUEUED_EVENT_COUNT, events_per_s=1e9)
    initial_count = count_stored_events(database)
    center.start(wait_for_subscription=False)
    start_s = time.monotonic()
    wait_for_event_count(database, initial_count + QUEUED_EVENT_COUNT)
    events_per_s = QUEUED_EVENT_COUNT / (time.monotonic() - start_s)
    print(f"{QUEUED_EVENT_COUNT:,} events queued at the broker: {events_per_s:,.0f} per second")


def run_benchmark(center, broker, database):
    center.start()
    page_paths = get_page_paths(center)
    idle_latencies = measure_page_latencies(center, page_paths, lambda sample_count: sample_count < 10)
    loaded_latencies = measure_live_load(center, broker, database, page_paths)
    measure_backlog_rate(center, broker, database)

    resident_mb = psutil.Process(center.command.process.pid).memory_info().rss / 1e6
    delivery = center.get_json("delivery")
    print(f"{delivery['events']:,} events in total, {delivery['missing']} missing; {resident_mb:.0f} MB resident")
    print("| Page | Idle: median; slowest ms | At 2,000 events a second |\n|---|--:|--:|")
    for name in page_paths:
        print(f"| {name} | {idle_latencies[name]} | {loaded_latencies[name]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", nargs="?", default="sqlite", help="sqlite, postgresql, or a PostgreSQL URL")
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="A directory in which the SQLite file is kept for the next run")
    options = parser.parse_args()
    with ExitStack() as teardown:
        directory = options.keep or Path(teardown.enter_context(TemporaryDirectory()))
        database_url = None if options.database == "sqlite" else options.database
        if database_url == "postgresql":
            database_url = teardown.enter_context(closing(PostgresServer())).create_database()
        broker = Mosquitto(directory, "allow_anonymous true\nmax_queued_messages 100000").start()
        teardown.callback(broker.stop)
        center = teardown.enter_context(closing(CenterProcess(directory, broker.port, database_url)))
        settings = load_center_settings(center.settings_path)
        database = teardown.enter_context(closing(Database(settings.database_url)))
        populate_database(database, options.events)
        run_benchmark(center, broker, database)


if __name__ == "__main__":
    main()
