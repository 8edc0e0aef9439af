"""Sorting line latency, acceptance rates and fault handling, through `leafwatch run`, `calibrate healthy` and `accept`.

PYTHONPATH=tests LEAFWATCH_DATA=path/to/photo-sets python benchmarks/line.py [timing] [acceptance] [faults]
"""

import argparse
import json
import signal
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from leafwatch.geometry import Box, Point
from leafwatch.settings.loader import load_settings
from leafwatch.simulator.scene import FRAME_SIZE
from leafwatch.simulator.strip import draw_strip
from leafwatch.sorting.simulated_plc import SimulatedPlc
from plant_sources import HEALTHY_CONDITION, SYMPTOM_CONDITIONS, create_rng, list_source_pairs
from result_table import format_fraction, print_table
from strip_harness import open_strip_harness
from support.command import run_leafwatch
from support.conveyor import ConveyorBelt, draw_belt
from support.mosquitto import find_free_port
from support.polling import wait_until
from support.scenes import save_image
from support.stall_injection import build_stallable_command

BELT_HEAD_COUNT = 60
RADII_PX = (290, 350, 410, 320, 380)
# The values of `source.trigger` and `line.numbering`.
WIRINGS = {"PLC register": ("software", "plc"), "wire": ("hardware", "plc"), "wire, own ids": ("hardware", "station")}
SIZE_TOLERANCE_PX = 25
LATENCY_LIMIT_MS = 100
CALIBRATION_HEAD_COUNT = 20
HEALTHY_HEAD_COUNT = 330
DAMAGED_HEAD_COUNT = 280
LENIENT_GRADES = [{"name": "pass", "allow": ["broken", "tipburn"], "most_affected_share": 0.008}]


class SimulatedLine:
    """Half of the heads are damaged, and neighbors differ in size, so a result for the wrong head is detectable."""

    def __init__(self, harness, sprites, wiring):
        self.harness = harness
        self._sprites = sprites
        trigger, numbering = WIRINGS[wiring]
        line = {"modbus": {"host": "127.0.0.1", "port": find_free_port()}, "numbering": numbering}
        self._line_settings = load_settings(harness.configure(trigger, line=line)).line
        harness.start(build_stallable_command(harness.directory))
        plc = self.create_plc(last_id=65_535 - 40)  # so that the ids wrap around
        wait_until(lambda: plc.is_ready)
        self.belt = ConveyorBelt(harness.camera, len(sprites), plc)

    def create_plc(self, last_id=0):
        return SimulatedPlc(self._line_settings, lambda _: None, last_id=last_id)

    def send_signal(self, signal_number):
        self.harness.station.process.send_signal(signal_number)

    def restart_station(self, signal_number):
        self.harness.station.stop_with_signal(signal_number)
        self.harness.start(build_stallable_command(self.harness.directory))
        self.wait_until_ready()

    def wait_until_ready(self):
        time.sleep(0.3)
        wait_until(lambda: self.belt.plc.is_ready)

    def stop_and_count_errors(self):
        """Count the damaged heads that passed, and the graded heads whose plant event shows a neighboring head."""
        self.belt.close()
        self.harness.stop()
        sprite_boxes = [Box.from_mask(sprite.mask) for sprite in self._sprites]
        sprite_sizes = np.array([[box.width, box.height] for box in sprite_boxes])
        boxes_by_trigger_id = {}
        for event in self.harness.subscriber.get_events("plant"):
            boxes_by_trigger_id.setdefault(event["trigger_id"], []).append(Box(*event["box"]))
        escape_count = 0
        mismatch_count = 0
        for sprite_index, head in self.belt.announced_heads:
            if head.passed and self._sprites[sprite_index].condition != HEALTHY_CONDITION:
                escape_count += 1
            boxes = boxes_by_trigger_id.get(str(head.id))
            if head.cause not in (None, "finding") or not boxes:
                continue
            # The expected head first, then its two neighbors.
            candidate_sizes = sprite_sizes[[(sprite_index + offset) % len(sprite_sizes) for offset in (0, -1, 1)]]
            size_errors = [np.abs(candidate_sizes - [box.width, box.height]).sum(axis=1) for box in boxes]
            if all(errors[0] > max(SIZE_TOLERANCE_PX, errors.min()) for errors in size_errors):
                mismatch_count += 1
        return escape_count, mismatch_count


def select_symptom(index):
    return SYMPTOM_CONDITIONS[index % len(SYMPTOM_CONDITIONS)]


@contextmanager
def run_line(plant_source, split, wiring):
    rng = create_rng(split, 5)
    conditions = [
        select_symptom(index) if rng.random() < 0.5 else HEALTHY_CONDITION for index in range(BELT_HEAD_COUNT)
    ]
    sprites = [
        plant_source.draw(rng, index, RADII_PX[index % len(RADII_PX)], condition)
        for index, condition in enumerate(conditions)
    ]
    with open_strip_harness(draw_belt(sprites)) as harness:
        yield SimulatedLine(harness, sprites, wiring)


def collect_timed_heads(line, wiring, head_count):
    """Return heads from before and after a lost frame, a station restart and a PLC restart."""
    belt = line.belt
    camera = line.harness.camera
    timed_heads = belt.wait_for_heads(head_count // 3)
    belt.pulses_to_skip = 1
    camera["DeliverIncomplete"] = wiring == "PLC register"
    belt.wait_for_heads(1)
    time.sleep(0.1)
    camera["DeliverIncomplete"] = 0
    timed_heads += belt.wait_for_heads(5)
    line.restart_station(signal.SIGTERM)
    timed_heads += belt.wait_for_heads(head_count // 3)
    time.sleep(0.1)
    belt.plc.close(drain=False)
    time.sleep(1.5)
    belt.plc = line.create_plc()
    line.wait_until_ready()
    timed_heads += belt.wait_for_heads(head_count // 3)
    return [head for _, head in timed_heads]


def measure_timing(_calibration_source, test_source, arguments):
    for wiring in arguments.wiring or WIRINGS:
        with run_line(test_source, arguments.part, wiring) as line:
            heads = collect_timed_heads(line, wiring, arguments.heads)
            escape_count, mismatch_count = line.stop_and_count_errors()
        latencies_ms = [head.result_ms if head.cause in (None, "finding", "unsure") else np.inf for head in heads]
        median_ms, p99_ms = np.quantile(latencies_ms, [0.5, 0.99], method="higher")
        on_time = format_fraction(sum(latency_ms <= LATENCY_LIMIT_MS for latency_ms in latencies_ms), len(heads))
        title = f"{wiring}: a verdict at the PLC within {LATENCY_LIMIT_MS} ms of the trigger"
        yield test_source.name, title, f"{on_time}; median {median_ms:.0f} ms, 99% within {p99_ms:.0f}", "99%"
        title = f"{wiring}: results for the wrong head; damaged heads passed"
        yield test_source.name, title, f"{mismatch_count}; {escape_count}", "0; 0"


def list_faults(line):
    """Return the functions that inject and remove each fault, and its duration in seconds."""
    inference_stall_flag = line.harness.directory / "networks"
    set_unplugged = partial(line.harness.camera.__setitem__, "Unplugged")
    send_signal = line.send_signal
    restart_station = partial(line.restart_station, signal.SIGKILL)
    faults = []
    for duration_s in (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.45, 0.7, 3):
        faults.append((partial(send_signal, signal.SIGSTOP), partial(send_signal, signal.SIGCONT), duration_s))
        faults.append((inference_stall_flag.touch, inference_stall_flag.unlink, duration_s))
    for duration_s in (0.1, 0.3, 3):
        faults.append((partial(set_unplugged, 1), partial(set_unplugged, 0), duration_s))
        faults.append((partial(send_signal, signal.SIGKILL), restart_station, duration_s))
    return faults


def measure_faults(_calibration_source, test_source, arguments):
    for wiring in arguments.wiring or WIRINGS:
        rng = create_rng(arguments.part, 6)
        heads_during_faults = []
        with run_line(test_source, arguments.part, wiring) as line:
            announced_heads = line.belt.announced_heads
            faults = list_faults(line)
            for inject_fault, remove_fault, duration_s in faults:
                time.sleep(rng.uniform(0.4, 0.6))
                inject_fault()
                start_index = len(announced_heads)
                time.sleep(duration_s)
                # Only the heads whose whole interval from trigger to deadline lies within the fault.
                heads_during_faults.extend(announced_heads[start_index + 1 : -3])
                remove_fault()
                line.wait_until_ready()
            line.belt.wait_for_heads(10)
            escape_count, mismatch_count = line.stop_and_count_errors()
        pass_count = sum(head.passed for _, head in announced_heads)
        fault_pass_count = sum(head.passed for _, head in heads_during_faults)
        result = f"{fault_pass_count}; {mismatch_count}; {escape_count}, of {pass_count} passes"
        yield test_source.name, f"{wiring}: passed in {len(faults)} faults; wrong head; damaged", result, "0; 0; 0"


def save_head_images(directory, plant_source, count, seeds, is_damaged=False):
    frame_center = Point(*FRAME_SIZE) / 2
    for index in range(count):
        rng = create_rng(*seeds, index)
        condition = select_symptom(index) if is_damaged else HEALTHY_CONDITION
        sprite = plant_source.draw(rng, index, round(rng.uniform(320, 400)), condition)
        center = frame_center + Point(*rng.uniform(-60, 60, 2))
        save_image(draw_strip([(sprite, center)], FRAME_SIZE[0], "belt"), directory / f"{index}.jpg", quality=95)


def measure_acceptance(calibration_source, test_source, arguments):
    split = arguments.part
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        save_head_images(directory / "baseline", calibration_source, CALIBRATION_HEAD_COUNT, (split, 7, 6))
        save_head_images(directory / "heads/pass", test_source, HEALTHY_HEAD_COUNT, (split, 7, 10))
        save_head_images(directory / "heads/reject", test_source, DAMAGED_HEAD_COUNT, (split, 7, 12), is_damaged=True)
        settings_path = directory / "station.yaml"
        for title, line in (("default grade", {}), ("specks allowed", {"grades": LENIENT_GRADES})):
            settings_path.write_text(json.dumps({"line": line}))
            run_leafwatch("calibrate", "healthy", directory / "baseline", "--config", settings_path, check=True)
            process = run_leafwatch("accept", directory / "heads", "--config", settings_path, "--json", timeout=900)
            report = json.loads(process.stdout)
            targets = {"false_rejects": "at most 3%", "escapes": "at most 2%", "unsure": "", "repeatability": ""}
            for name, target in targets.items():
                result = format_fraction(report[name]["count"], report[name]["of"])
                yield test_source.name, f"{title}: {name.replace('_', ' ')}", result, target
            if split == "val":
                print(Counter((head["cause"], *head["findings"]) for head in report["wrong"]))


BENCHMARKS = {"timing": measure_timing, "acceptance": measure_acceptance, "faults": measure_faults}


def generate_rows(arguments):
    for name, measure in BENCHMARKS.items():
        if name not in arguments.rows:
            continue
        for calibration_source, test_source in list_source_pairs(arguments.part):
            if arguments.only in (None, test_source.name):
                yield from measure(calibration_source, test_source, arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--part", choices=("val", "test"), default="test", help="the data split; tune on val")
    parser.add_argument("--only", choices=("simulated", "real"))
    parser.add_argument("--wiring", choices=WIRINGS, action="append")
    parser.add_argument("--heads", type=int, default=300, help="the number of heads to time with each wiring")
    print_table(generate_rows(parser.parse_args()))
