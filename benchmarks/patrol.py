"""Plant counting and rack patrol accuracy, in real time through `leafwatch run`.

PYTHONPATH=tests LEAFWATCH_DATA=path/to/photo-sets python benchmarks/patrol.py [counting] [rack] [--part val]
"""

import argparse
import heapq
import json
import math
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import yaml

from leafwatch import Inspector
from leafwatch.geometry import Box, Point, Transform2D
from leafwatch.simulator.plant import Condition
from leafwatch.simulator.scene import FRAME_SIZE
from leafwatch.simulator.strip import compute_slot_center, draw_rack_level, draw_strip
from plant_sources import HEALTHY_CONDITION, SYMPTOM_CONDITIONS, create_rng, list_source_pairs
from result_table import format_fraction, print_table
from strip_harness import open_strip_harness
from support.mosquitto import Mosquitto, Subscriber
from support.polling import wait_until


class BeltSection(NamedTuple):
    plant_fraction: float
    radius_px: int
    row_ys_px: tuple[int, ...]
    gap_range_px: tuple[int, int]


FRAME_WIDTH_PX, FRAME_HEIGHT_PX = FRAME_SIZE
FRAME_CENTER = Point(*FRAME_SIZE) / 2
INCOMPLETE_FRAME_PROBABILITY = 0.05
MAX_ACCELERATION_PX_S2 = 4000
BELT_SECTIONS = (
    BeltSection(0.45, 145, (162, 482, 802), (10, 40)),
    BeltSection(0.18, 140, (60, 400, 740), (20, 80)),  # the top edge truncates its first row
    BeltSection(0.28, 205, (250, 715), (20, 200)),
    BeltSection(0.09, 340, (482,), (50, 1500)),
)

COLUMN_COUNT = 25
ROW_COUNT = 2
LEVEL_COUNT = 4
SLOTS_PER_LEVEL = COLUMN_COUNT * ROW_COUNT
PITCH_PX = 440
MM_PER_PX = 0.5
RACK_ORIGIN_M = Point(12.5, 3.25)
RACK_HEADING_RAD = math.radians(30)
RACK_TO_MAP = Transform2D.from_translation(RACK_ORIGIN_M) @ Transform2D.from_rotation(RACK_HEADING_RAD)
CAMERA_OFFSET_M = Point(0.2, 0.6)  # ahead of the robot, and to its left
POSITION_NOISE_M = 0.015
HEADING_NOISE_RAD = math.radians(1)
POSE_DELAY_RANGE_S = (0.1, 0.6)
POSES_PER_S = 10
EMPTY_SLOTS = (7, 8, 33)  # on level 3
REPLANTED_LEVEL = 2
# The patrol number and level of each pass. Their images lie side by side in one strip.
PASSES = [(patrol_number, level) for patrol_number in (1, 2) for level in range(1, LEVEL_COUNT + 1)]
EXPECTED_ALERTS = {1: "raised once", 2: "raised once, cleared", 3: "none", 4: "raised once"}


def pan_camera(camera, rng, start_px, end_px, speed_range_px_s, on_step=lambda pan_px: None):
    """Pan with random speed changes, stops and reversals. Return the trajectory as (time, pan_px) pairs."""
    direction = math.copysign(1, end_px - start_px)
    pan_px = float(start_px)
    speed = 0.0
    trajectory = []
    previous_s = next_speed_change_s = next_frame_s = time.time()
    while (end_px - pan_px) * direction > 0:
        now_s = time.time()
        if now_s >= next_speed_change_s:
            sample = rng.random()
            target_speed = direction * rng.uniform(*speed_range_px_s)
            if sample < 0.24:
                target_speed = 0 if sample < 0.12 else -target_speed
                next_speed_change_s = now_s + rng.uniform(0.3, 2.5)
            else:
                next_speed_change_s = now_s + rng.uniform(1, 4)
        if now_s >= next_frame_s:
            camera["DeliverIncomplete"] = rng.random() < INCOMPLETE_FRAME_PROBABILITY
            next_frame_s = now_s + 1 / 30
        elapsed_s = now_s - previous_s
        previous_s = now_s
        max_speed_change = MAX_ACCELERATION_PX_S2 * elapsed_s
        speed += np.clip(target_speed - speed, -max_speed_change, max_speed_change)
        pan_px = float(np.clip(pan_px + speed * elapsed_s, min(start_px, end_px), max(start_px, end_px)))
        camera["Pan"] = round(pan_px)
        trajectory.append((now_s, pan_px))
        on_step(pan_px)
        time.sleep(0.003)
    camera["DeliverIncomplete"] = 0
    return trajectory


def compute_strip_positions(plant_events, trajectory):
    times_s, pans_px = np.transpose(trajectory)
    for event in plant_events:
        pan_px = np.interp(datetime.fromisoformat(event["time"]).timestamp(), times_s, pans_px)
        yield Box(*event["box"]).center + Point(pan_px, 0)


def find_nearest_index(points, target):
    return int(np.linalg.norm(np.subtract(points, target), axis=1).argmin())


def place_belt_plants(plant_source, rng, plant_count):
    """Return each sprite with its center, and the x coordinate after the last one."""
    placements = []
    x = FRAME_WIDTH_PX + 100
    for section in BELT_SECTIONS:
        for _ in range(round(section.plant_fraction * plant_count / len(section.row_ys_px))):
            for y in section.row_ys_px:
                condition = HEALTHY_CONDITION
                if rng.random() < 0.15:
                    condition = SYMPTOM_CONDITIONS[rng.integers(len(SYMPTOM_CONDITIONS))]
                radius_px = round(section.radius_px * rng.uniform(0.85, 1))
                sprite = plant_source.draw(rng, len(placements), radius_px, condition)
                center = Point(x + section.radius_px + rng.uniform(-8, 8), y + rng.uniform(-8, 8))
                placements.append((sprite, center))
            x += 2 * section.radius_px + round(rng.uniform(*section.gap_range_px))
    return placements, x


def measure_counting(plant_source, split, plant_count):
    rng = create_rng(split, 1)
    placements, end_x = place_belt_plants(plant_source, rng, plant_count)
    centers = [center for _, center in placements]
    radii_px = [len(sprite.mask) / 2 for sprite, _ in placements]
    with open_strip_harness(draw_strip(placements, end_x + FRAME_WIDTH_PX + 100, "belt")) as harness:
        placements.clear()  # frees the sprites' memory
        harness.configure()
        harness.start()
        trajectory = pan_camera(harness.camera, rng, 0, end_x + 100, (300, 1500))
        time.sleep(1)
        status = harness.stop()
        plant_events = harness.subscriber.get_events("plant")
    report_counts = [0] * len(centers)
    spurious_count = 0
    for position in compute_strip_positions(plant_events, trajectory):
        index = find_nearest_index(centers, position)
        if centers[index].measure_distance(position) < radii_px[index]:
            report_counts[index] += 1
        else:
            spurious_count += 1
    duplicate_count = sum(count > 1 for count in report_counts)
    dropped_fraction = status["dropped"]["frames"] / (status["frames"] + status["dropped"]["frames"])
    result = (
        f"{format_fraction(report_counts.count(1), len(centers))}; {report_counts.count(0)} missed, "
        f"{duplicate_count} twice, {spurious_count} spurious; {dropped_fraction:.0%} of frames dropped"
    )
    yield plant_source.name, "counted exactly once", result, "99.5%"


def get_slot_condition(patrol_number, level, number):
    """Level 1 stays affected, level 2 is replanted, level 3 has one affected plant, and level 4 becomes affected."""
    if level == 3:
        if number in EMPTY_SLOTS:
            return None
        return Condition(defects=("decayed",)) if number == 20 else HEALTHY_CONDITION
    conditions_by_pass = {
        (1, 1): Condition(deficiency="magnesium"),
        (2, 1): Condition(deficiency="magnesium"),
        (1, 2): Condition(defects=("decayed",)),
        (2, 4): Condition(deficiency="potassium"),
    }
    return conditions_by_pass.get((patrol_number, level), HEALTHY_CONDITION) if number % 3 == 0 else HEALTHY_CONDITION


def draw_pass(plant_source, split, patrol_number, level):
    is_seedling = patrol_number == 2 and level == REPLANTED_LEVEL
    radius_px = 90 if is_seedling else 170 + 25 * (patrol_number - 1)
    sprites = []
    for number in range(1, SLOTS_PER_LEVEL + 1):
        condition = get_slot_condition(patrol_number, level, number)
        rng = create_rng(split, 2, level, number, is_seedling)
        sprites.append(plant_source.draw(rng, number, radius_px, condition) if condition else None)
    return draw_rack_level(sprites, ROW_COUNT, PITCH_PX)


class PosePublisher:
    """Publishes noisy VDA 5050 poses, each after a random delay."""

    def __init__(self, client, rng):
        self.level_start_px = 0  # the x coordinate in the strip at which the current level's image begins
        self._client = client
        self._rng = rng
        self._delayed_messages = []
        self._next_pose_s = 0

    def update_pose(self, pan_px):
        now_s = time.time()
        if now_s >= self._next_pose_s:
            self._next_pose_s = now_s + 1 / POSES_PER_S
            payload = self._create_payload(pan_px)
            heapq.heappush(self._delayed_messages, (now_s + self._rng.uniform(*POSE_DELAY_RANGE_S), payload))
        while self._delayed_messages and self._delayed_messages[0][0] <= now_s:
            _, payload = heapq.heappop(self._delayed_messages)
            self._client.publish("uagv/v2/acme/r1/visualization", payload)

    def hold_pose(self, pan_px, duration_s):
        for _ in range(round(duration_s / 0.01)):
            self.update_pose(pan_px)
            time.sleep(0.01)

    def _create_payload(self, pan_px):
        view_center_px = FRAME_CENTER + Point(pan_px - self.level_start_px, 0)
        offset_px = view_center_px - compute_slot_center(0, COLUMN_COUNT, ROW_COUNT, PITCH_PX)
        view_center_m = Point(offset_px.x, -offset_px.y) * MM_PER_PX / 1000
        robot_position = RACK_TO_MAP.transform_point(view_center_m - CAMERA_OFFSET_M)
        deviations = [POSITION_NOISE_M, POSITION_NOISE_M, HEADING_NOISE_RAD]
        x, y, theta = self._rng.normal([*robot_position, RACK_HEADING_RAD], deviations)
        position = {"x": x, "y": y, "theta": theta, "mapId": "hall", "positionInitialized": True}
        return json.dumps({"timestamp": datetime.now(UTC).isoformat(), "version": "2.0.0", "agvPosition": position})


def configure_patrol(harness, robot_broker_port):
    rack = {
        "name": 3,
        "pitch_m": PITCH_PX * MM_PER_PX / 1000,
        "count": COLUMN_COUNT,
        "rows": ROW_COUNT,
        "levels": LEVEL_COUNT,
        "origin_m": list(RACK_ORIGIN_M),
        "heading_deg": math.degrees(RACK_HEADING_RAD),
    }
    (harness.directory / "layout.yaml").write_text(yaml.safe_dump({"racks": [rack]}))
    patrol = {
        "layout": "layout.yaml",
        "position": {"topic": ["uagv/v2/acme/r1/+", "lift"], "mqtt": {"port": robot_broker_port}},
        "camera": {"ahead_m": CAMERA_OFFSET_M.x, "reach_m": CAMERA_OFFSET_M.y},
    }
    return harness.configure(mm_per_px=MM_PER_PX, patrol=patrol)


def calibrate_baselines(settings_path, plant_source, split):
    for name, radius_px in (("seedlings", 90), ("grown", 180)):
        sprites = [plant_source.draw(create_rng(split, 4, radius_px, index), index, radius_px) for index in range(20)]
        images = [draw_strip([(sprite, FRAME_CENTER)], FRAME_WIDTH_PX) for sprite in sprites]
        Inspector(settings_path).learn_healthy(name, images)


def run_patrols(harness, robot, rng, pass_length_px):
    """Drive all `PASSES`, and return the camera's trajectory."""
    subscriber = harness.subscriber
    pose_publisher = PosePublisher(robot.client, rng)
    trajectory = []
    for index, (patrol_number, level) in enumerate(PASSES):
        start_px = index * pass_length_px
        end_px = start_px + pass_length_px - FRAME_WIDTH_PX
        pose_publisher.level_start_px = start_px
        if level % 2 == 0:
            start_px, end_px = end_px, start_px
        harness.camera["Pan"] = start_px
        if level == 1:
            harness.start()
            subscriber.send_command({"type": "patrol", "action": "start", "id": f"patrol {patrol_number}"})
        robot.publish("lift", {"level": level}, retain=True)
        pose_publisher.hold_pose(start_px, 1)
        trajectory += pan_camera(harness.camera, rng, start_px, end_px, (500, 1200), pose_publisher.update_pose)
        pose_publisher.hold_pose(end_px, 1)
        if level == LEVEL_COUNT:
            subscriber.send_command({"type": "patrol", "action": "end"})
            pose_publisher.hold_pose(end_px, 1.5)
            wait_until(lambda event_count=2 * patrol_number: len(subscriber.get_events("patrol")) == event_count)
            harness.stop()  # so that the second patrol also tests what survives a restart
    return trajectory


def group_by_true_slot(plant_events, trajectory, pass_length_px):
    """Group the events by the patrol number, level and slot number at which their plant was drawn."""
    slot_centers = [compute_slot_center(index, COLUMN_COUNT, ROW_COUNT, PITCH_PX) for index in range(SLOTS_PER_LEVEL)]
    events_by_slot = {}
    for event, position in zip(plant_events, compute_strip_positions(plant_events, trajectory), strict=True):
        pass_index, x_px = divmod(position.x, pass_length_px)
        number = find_nearest_index(slot_centers, Point(x_px, position.y)) + 1
        events_by_slot.setdefault((*PASSES[int(pass_index)], number), []).append(event)
    return events_by_slot


def score_plants(plant_events, events_by_slot):
    plant_count = 2 * (LEVEL_COUNT * SLOTS_PER_LEVEL - len(EMPTY_SLOTS))
    correct_ids = {}
    incorrect_count = 0
    for (patrol_number, level, number), events in events_by_slot.items():
        expected = (f"patrol {patrol_number}", "3", level, number)
        for event in events:
            if (event["patrol_id"], event["rack"], event["level"], event["slot"]) != expected:
                incorrect_count += 1
            elif len(events) == 1:
                correct_ids[patrol_number, level, number] = event["plant_id"]
    unlocated_counts = Counter(event["unlocated"] for event in plant_events if event["unlocated"])
    error_counts = {
        "misplaced": incorrect_count - unlocated_counts.total(),
        "missed": plant_count - len(events_by_slot),
        "twice": sum(len(events) > 1 for events in events_by_slot.values()),
        **unlocated_counts,
    }
    details = "".join(f"; {count} {error}" for error, count in error_counts.items())
    yield "reported once, in the right slot", format_fraction(len(correct_ids), plant_count) + details, "99%"

    is_id_kept = []
    is_id_renewed = []
    for (patrol_number, level, number), first_id in correct_ids.items():
        second_id = correct_ids.get((2, level, number))
        if patrol_number == 1 and second_id:
            if level == REPLANTED_LEVEL:
                is_id_renewed.append(first_id != second_id)
            else:
                is_id_kept.append(first_id == second_id)
    yield "the same id on both patrols", format_fraction(sum(is_id_kept), len(is_id_kept)), ""
    yield "replanted: a new id", format_fraction(sum(is_id_renewed), len(is_id_renewed)), "all"


def score_slots_and_alerts(events):
    empty_counts = Counter((event["level"], event["slot"]) for event in events if event.get("state") == "empty")
    detected_count = sum(empty_counts[3, number] for number in EMPTY_SLOTS)
    false_count = empty_counts.total() - detected_count
    yield "empty slots found; wrongly so", f"{detected_count} of {2 * len(EMPTY_SLOTS)}; {false_count}", ""
    alerts = [event for event in events if event["type"] == "alert"]
    for level, expected in EXPECTED_ALERTS.items():
        level_alerts = [alert for alert in alerts if alert["zone"] == f"rack 3, level {level}"]
        summary = ", ".join(f"{alert['label'] or alert['condition']} {alert['state']}" for alert in level_alerts)
        yield f"alerts of level {level}", summary or "none", expected
    yield "other alerts", sum(not alert["zone"] for alert in alerts), 0


def measure_rack_patrol(calibration_source, test_source, split):
    strip = np.hstack([draw_pass(test_source, split, patrol_number, level) for patrol_number, level in PASSES])
    pass_length_px = strip.shape[1] // len(PASSES)
    with open_strip_harness(strip) as harness, ExitStack() as cleanup:
        robot_broker = Mosquitto(harness.directory).start()
        cleanup.callback(robot_broker.stop)
        robot = Subscriber(robot_broker.port)
        cleanup.callback(robot.close)
        calibrate_baselines(configure_patrol(harness, robot_broker.port), calibration_source, split)
        trajectory = run_patrols(harness, robot, create_rng(split, 3), pass_length_px)
        events = harness.subscriber.get_events()
    plant_events = [event for event in events if event["type"] == "plant"]
    events_by_slot = group_by_true_slot(plant_events, trajectory, pass_length_px)
    for row in (*score_plants(plant_events, events_by_slot), *score_slots_and_alerts(events)):
        yield test_source.name, *row


def generate_rows(arguments):
    for calibration_source, test_source in list_source_pairs(arguments.part):
        if arguments.only not in (None, test_source.name):
            continue
        if "counting" in arguments.rows:
            yield from measure_counting(test_source, arguments.part, arguments.plants)
        if "rack" in arguments.rows:
            yield from measure_rack_patrol(calibration_source, test_source, arguments.part)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["counting", "rack"])
    parser.add_argument("--part", choices=("val", "test"), default="test", help="the data split; tune on val")
    parser.add_argument("--only", choices=("simulated", "real"))
    parser.add_argument("--plants", type=int, default=1000, help="the number of plants for `counting`")
    print_table(generate_rows(parser.parse_args()))
