"""Mutated settings files, commands and positions."""

import json
import random
import re
import time

from support.fault_scenarios.layout import write_layout
from support.fault_scenarios.reporting import attach_to_failure
from support.harness import StationHarness
from support.mosquitto import COMMAND_TOPIC
from support.polling import wait_until

MAX_REJECTION_S = 2
POSITION_TOPIC = "robot/position"
VALID_SETTINGS = b"""source: {kind: folder, path: images, loop: true, interval_s: 0.2}
mm_per_px: 0.5
roi: [0, 0, 640, 480]
quality:
  least_brightness: 55
  most_glare: 0.35
light: {profile: white-ring}
models: {classify: on, threads: 1}
evidence: {healthy_share: 0.05, quota_mb: 5}
storage: {keep_days: 7, write_every_s: 0.5}
alerts:
  share: 0.1
  advice: {tipburn: Check fan 4.}
patrol:
  layout: layout.yaml
  position: {topic: robot/position, stale_s: 1}
  camera: {level: 1, side: left}
"""
COMMANDS = [
    {"type": "trigger", "id": "a", "rack": "a", "level": 1, "slot": 2},
    {"type": "replay", "from_seq": 1, "to_seq": 20},
    {"type": "patrol", "action": "start", "id": "p"},
    {"type": "harvest", "rack": "a", "level": 1, "slot": 1},
]
POSITIONS = [
    {"x": 0.1, "y": 0.0, "theta": 0, "level": 1, "side": "left"},
    {"timestamp": "2027-01-01T00:00:00Z", "agvPosition": {"x": 1, "y": 2, "theta": 0.5, "mapId": "m"}},
]
SPECIAL_BYTES = [*b"\0\t\n\r\"'{}[]:,#&*!|>-%@\\ \xff\xc3"]
EXTREME_VALUES = [
    b"-1",
    b"0",
    b"1e308",
    b"1e-320",
    b".nan",
    b"NaN",
    b"null",
    b"9" * 400,
    b'"\\ud800"',
    b'"\\0"',
    b"[]",
    b"{}",
    b"~",
]
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))


def mutate_bytes(rng, content):
    """Apply one or two mutations: truncate, delete, insert, splice, or replace a value."""
    for _ in range(rng.randint(1, 2)):
        offset = rng.randrange(len(content) + 1)
        prefix = content[:offset]
        suffix = content[offset:]
        value_matches = [*re.finditer(rb"(?<=: )[\w.\"-]+", content)]
        match rng.randrange(6):
            case 0:
                content = prefix
            case 1:
                content = prefix + suffix[rng.randint(1, 12) :]
            case 2:
                content = prefix + bytes(rng.choices(SPECIAL_BYTES, k=rng.randint(1, 3))) + suffix
            case 3:
                content = prefix + content[rng.randrange(len(content) + 1) :]
            case _ if value_matches:
                value = rng.choice(value_matches)
                content = content[: value.start()] + rng.choice(EXTREME_VALUES) + content[value.end() :]
    return content


def measure_rejection_time(harness, content, expected_error):
    harness.settings.write_text(content)
    start_s = time.monotonic()
    wait_until(lambda: expected_error in (harness.get_status().settings_error or ""))
    return time.monotonic() - start_s


def run_malformed_input(directory, round_count):
    rng = random.Random(4)
    write_layout(directory)
    accepted_file_count = 0
    with StationHarness(directory) as harness:
        # The header is never mutated, so that no file can name another host.
        header = f"site: farm\nstation: robot-1\nmqtt: {{port: {harness.broker.port}}}\n".encode()
        harness.settings = directory / "station.yaml"
        harness.settings.write_bytes(header + VALID_SETTINGS)
        harness.start()
        initial_status = harness.get_status()

        def has_initial_settings():
            status = harness.get_status()
            return status.settings_sha256 == initial_status.settings_sha256 and not status.settings_error

        oversize_rejection_s = measure_rejection_time(harness, "#" * 1_000_001, "1 MB")
        alias_rejection_s = measure_rejection_time(harness, ALIAS_BOMB, "aliases expanded")
        for _ in range(round_count):
            content = header + mutate_bytes(rng, VALID_SETTINGS)
            harness.settings.write_bytes(content)
            for topic, samples in ((COMMAND_TOPIC, COMMANDS), (POSITION_TOPIC, POSITIONS)):
                harness.subscriber.publish(topic, mutate_bytes(rng, json.dumps(rng.choice(samples)).encode()))
            time.sleep(0.6)  # the station must read each file
            assert harness.is_running, (content, harness.station.stderr[-3000:])
            if not harness.get_status().settings_error:
                accepted_file_count += 1
        harness.subscriber.send_command(b" " * 2_000_000)
        harness.subscriber.publish(POSITION_TOPIC, b"[" * 2_000_000)
        harness.settings.write_bytes(header + VALID_SETTINGS)
        wait_until(has_initial_settings)
        harness.wait_for_events()
        final_status = harness.stop()

    sequence = harness.check_sequence()
    summary = (
        f"{round_count:,} of each, of which {accepted_file_count} files were still valid: it kept running, with "
        f"{sequence}; 1 MB and an alias bomb were rejected within "
        f"{max(oversize_rejection_s, alias_rejection_s):.1f} s of saving"
    )
    with attach_to_failure(summary):
        assert "Traceback" not in harness.station.stderr
        assert final_status["run_id"] == initial_status.run_id
        assert oversize_rejection_s < MAX_REJECTION_S
        assert alias_rejection_s < MAX_REJECTION_S
        assert sequence.gaps == []
        assert sequence.reused_numbers == []
    return summary
