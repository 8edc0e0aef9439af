"""The demo's simulated robot: a frame source that also publishes its position and patrol commands over MQTT."""

import itertools
import json
import time
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from threading import Event

import numpy as np

from leafwatch.capture.source import Capture, Frame, Source
from leafwatch.geometry import Image
from leafwatch.settings.layout import Layout, Rack
from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.scene import FRAME_SIZE
from leafwatch.simulator.strip import PITCH_PX, compute_slot_center, draw_rack_level

MM_PER_PX = 0.5
FRAME_WIDTH_PX, FRAME_HEIGHT_PX = FRAME_SIZE
COLUMN_COUNT = 6
ROW_COUNT = 3
LEVEL_COUNT = 2
EMPTY_SLOT = (2, 9)  # level and slot number
DECAYED_SLOT = (2, 4)
PLANT_RADII = (0.4, 0.42, 0.44)  # in pitches, on the first patrols; later patrols use the last value
STEP_PX = 28
FRAMES_PER_S = 15
POSITION_TOPIC = "robot/position"


def build_demo_layout() -> Layout:
    first_slot = compute_slot_center(0, COLUMN_COUNT, ROW_COUNT)
    origin_m = (_convert_to_meters(first_slot.x), _convert_to_meters(FRAME_HEIGHT_PX / 2 - first_slot.y))
    pitch_m = _convert_to_meters(PITCH_PX)
    rack = Rack(name="1", origin_m=origin_m, pitch_m=pitch_m, count=COLUMN_COUNT, rows=ROW_COUNT, levels=LEVEL_COUNT)
    return Layout(racks=(rack,))


class SimulatedRobot(Source):
    """Level 1 alternates between six patrols with magnesium deficiency and two healthy ones."""

    def __init__(self, publish: Callable[[str, str], object], command_topic: str) -> None:
        self._publish = publish
        self._command_topic = command_topic

    def read_captures(self, stop: Event) -> Generator[Capture]:
        frame_indices = itertools.count()
        for patrol_number in itertools.count(1):
            for level in range(1, LEVEL_COUNT + 1):
                strip = _draw_level(level, patrol_number)
                due_s = time.monotonic()
                for left_px in range(0, strip.shape[1] - FRAME_WIDTH_PX, STEP_PX):
                    if stop.wait(max(0, due_s - time.monotonic())):
                        return
                    due_s = max(due_s + 1 / FRAMES_PER_S, time.monotonic())
                    self._publish_position(left_px, level)
                    image = strip[:, left_px : left_px + FRAME_WIDTH_PX].copy()
                    yield Frame(image, f"simulator#{next(frame_indices)}", is_still=False)
            self._publish(self._command_topic, json.dumps({"type": "patrol", "action": "end"}))

    def _publish_position(self, left_px: int, level: int) -> None:
        x_m = _convert_to_meters(left_px + FRAME_WIDTH_PX / 2)
        position = {"x": x_m, "y": 0, "theta": 0, "level": level, "time": datetime.now(UTC).isoformat()}
        self._publish(POSITION_TOPIC, json.dumps(position))


def _convert_to_meters(length_px: float) -> float:
    return length_px * MM_PER_PX / 1000


def _draw_level(level: int, patrol_number: int) -> Image:
    is_deficient = level == 1 and patrol_number % 8 not in (7, 0)
    radius_px = round(PLANT_RADII[min(patrol_number, len(PLANT_RADII)) - 1] * PITCH_PX)
    plants = []
    for number in range(1, COLUMN_COUNT * ROW_COUNT + 1):
        condition = Condition(
            deficiency="magnesium" if is_deficient and number % 3 == 0 else None,
            defects=("decayed",) if (level, number) == DECAYED_SLOT else (),
        )
        plant = draw_plant(np.random.default_rng([level, number]), radius_px, condition)
        plants.append(None if (level, number) == EMPTY_SLOT else plant)
    return draw_rack_level(plants, ROW_COUNT)
