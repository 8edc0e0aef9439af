"""A simulated conveyor belt that moves under the test camera, with a light barrier that signals camera and PLC."""

import threading
import time
from typing import NamedTuple

from leafwatch.geometry import Point
from leafwatch.simulator.scene import FRAME_SIZE
from leafwatch.simulator.strip import draw_strip
from leafwatch.sorting.simulated_plc import HeadInTransit

SPACING_PX = 1000
UPDATE_INTERVAL_S = 0.002


def draw_belt(sprites):
    """Draw a strip whose ends overlap, so that panning can wrap around without a visible jump."""
    width, height = FRAME_SIZE
    wrapped_sprites = [sprites[-1], *sprites, *sprites[:2]]
    placements = [
        (sprite, Point(width / 2 + index * SPACING_PX, height / 2))
        for index, sprite in enumerate(wrapped_sprites, start=-1)
    ]
    return draw_strip(placements, len(sprites) * SPACING_PX + width, "belt")


class AnnouncedHead(NamedTuple):
    sprite_index: int
    head: HeadInTransit


class ConveyorBelt:
    """Pans `camera` over the strip of `draw_belt`. Set `pulses_to_skip` to make the camera miss hardware triggers."""

    def __init__(self, camera, sprite_count, plc, heads_per_minute=300):
        self.plc = plc
        self.announced_heads = []
        self.pulses_to_skip = 0
        self._camera = camera
        self._sprite_count = sprite_count
        self._heads_per_s = heads_per_minute / 60
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._move_belt, daemon=True)
        self._thread.start()

    def wait_for_heads(self, count):
        """Return the next `count` heads as soon as they are announced."""
        start_index = len(self.announced_heads)
        while len(self.announced_heads) < start_index + count:
            time.sleep(0.01)
        return self.announced_heads[start_index : start_index + count]

    def close(self):
        self._stop.set()
        self._thread.join()
        self.plc.close()

    def _move_belt(self):
        start_s = time.monotonic()
        while not self._stop.wait(UPDATE_INTERVAL_S):
            travel_in_heads = (time.monotonic() - start_s) * self._heads_per_s
            self._camera["Pan"] = int(travel_in_heads % self._sprite_count * SPACING_PX)
            if travel_in_heads >= len(self.announced_heads):
                sprite_index = int(travel_in_heads) % self._sprite_count
                self.announced_heads.append(AnnouncedHead(sprite_index, self.plc.announce_head()))
                if self.pulses_to_skip:
                    self.pulses_to_skip -= 1
                else:
                    self._camera["Pulses"] += 1
