"""SIGKILL, power cuts, and state restored from a backup."""

import json
import random
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple

from support.fault_scenarios.reporting import attach_to_failure
from support.harness import StationHarness


class OutboxContents(NamedTuple):
    is_intact: bool
    events: list[dict]


def read_outbox(harness):
    """Read a copy, which leaves the recovery of the original to the station."""
    copy_directory = harness.directory / "copy"
    shutil.rmtree(copy_directory, ignore_errors=True)
    copy_directory.mkdir()
    for path in harness.state_directory.glob("outbox.sqlite*"):
        shutil.copy(path, copy_directory)
    with closing(sqlite3.connect(copy_directory / "outbox.sqlite")) as database:
        is_intact = database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        (format_version,) = database.execute("PRAGMA user_version").fetchone()
        rows = database.execute("SELECT payload FROM events") if format_version else ()
        return OutboxContents(is_intact, [json.loads(payload) for (payload,) in rows])


def run_kills(directory, kill_count):
    rng = random.Random(1)
    intact_count = 0
    with StationHarness(directory) as harness:
        harness.configure(evidence={"quota_mb": 2})
        start_s = time.monotonic()
        harness.start()
        startup_s = time.monotonic() - start_s
        for _ in range(kill_count):
            harness.kill()
            if read_outbox(harness).is_intact:
                intact_count += 1
            harness.launch()
            time.sleep(rng.uniform(0.6 * startup_s, startup_s + 1.5))  # any earlier, it is still importing
        harness.kill()
        harness.start()
        harness.wait_for_events()
        status = harness.stop()

    sequence = harness.check_sequence()
    summary = f"{sequence}; the database opened {intact_count} times"
    with attach_to_failure(summary):
        assert intact_count == kill_count
        assert sequence.gaps == []
        assert sequence.reused_numbers == []
        assert sequence.last_seq_by_stream == {status["stream"]: status["seq"]}
        assert harness.get_alerts() == []
    return summary


def cut_power_and_remount(harness, disk):
    """Return the time of the cut."""
    canary_path = disk.root / "canary"
    canary_path.write_text("never synced")
    harness.station.process.send_signal(signal.SIGSTOP)
    cut_time = datetime.now(UTC)
    disk.cut_power()
    harness.kill()
    disk.unmount()
    disk.mount()
    assert not (canary_path.exists() and canary_path.read_text()), "an unsynced write survived the simulated power cut"
    return cut_time


def produce_events(harness, stop_station):
    harness.start()
    harness.wait_for_events(30)
    stop_station()


def restore_state_directory_from_backup(harness):
    backup_directory = harness.directory / "backup"
    produce_events(harness, harness.stop)
    shutil.copytree(harness.state_directory, backup_directory)
    produce_events(harness, harness.stop)
    shutil.rmtree(harness.state_directory)
    shutil.copytree(backup_directory, harness.state_directory)
    produce_events(harness, harness.stop)


def restore_disk_image_from_backup(harness, disk):
    backup_path = harness.directory / "backup.img"
    disk.unmount()
    shutil.copy(disk.image_path, backup_path)
    disk.mount()
    produce_events(harness, harness.kill)
    disk.unmount()
    backup_path.replace(disk.image_path)
    disk.mount()
    produce_events(harness, harness.stop)


def run_power_cuts(directory, cut_count):
    rng = random.Random(2)
    intact_count = 0
    sent_but_unsynced_count = 0
    newest_event_ages_s = []
    with StationHarness(directory) as harness:
        disk = harness.add_disk(256)
        harness.configure(evidence={"quota_mb": 2})
        for _ in range(cut_count):
            harness.start()
            harness.wait_for_events()
            time.sleep(rng.uniform(0, 1))
            cut_time = cut_power_and_remount(harness, disk)
            outbox = read_outbox(harness)
            if outbox.is_intact:
                intact_count += 1
            sent_ids = {event["id"] for event in harness.subscriber.get_events()}
            sent_but_unsynced_count += len(sent_ids - {event["id"] for event in outbox.events})
            newest_event_time = datetime.fromisoformat(outbox.events[-1]["time"])
            newest_event_ages_s.append((cut_time - newest_event_time).total_seconds())
        stream_count_after_cuts = len(harness.check_sequence().last_seq_by_stream)
        restore_state_directory_from_backup(harness)
        restore_disk_image_from_backup(harness, disk)

    sequence = harness.check_sequence()
    summary = (
        f"{cut_count} cuts, then a restored directory and a restored disk image: {sequence}; "
        f"{sent_but_unsynced_count} sent but not on disk; "
        f"the newest event on disk was at most {max(newest_event_ages_s):.2f} s old"
    )
    with attach_to_failure(summary):
        assert intact_count == cut_count
        assert sent_but_unsynced_count == 0
        assert sequence.gaps == []
        assert sequence.reused_numbers == []
        assert stream_count_after_cuts == 1, "a power cut must not start a new stream"
        assert len(sequence.last_seq_by_stream) == 3, "each of the two restores must start a new stream"
    return summary
