"""Wide images of a belt or a rack level, for a simulated camera to pan across."""

from collections.abc import Iterable, Sequence

import numpy as np

from leafwatch.geometry import Image, Point
from leafwatch.simulator.plant import Sprite
from leafwatch.simulator.scene import FRAME_SIZE, Layout, Scene, draw_background

PITCH_PX = 320


def draw_strip(plants: Iterable[tuple[Sprite, Point]], length_px: int, layout: Layout = "raft") -> Image:
    """Draw each sprite centered on its point, in an image one frame high and `length_px` wide."""
    tile = draw_background(np.random.default_rng(1), layout, FRAME_SIZE)
    image = np.pad(tile, ((0, 0), (0, length_px - FRAME_SIZE[0]), (0, 0)), mode="wrap")
    instances = np.zeros(image.shape[:2], np.uint8)
    for sprite, center in plants:
        # One `Scene` per plant, because the 8-bit instance map would overflow on a long strip.
        Scene(image, instances, []).add_plant(sprite, round(center.x), round(center.y))
    return image


def draw_rack_level(plants: Sequence[Sprite | None], row_count: int, pitch_px: int = PITCH_PX) -> Image:
    """Draw `plants` in slot order, with None for an empty slot, and one frame width of empty raft at each end."""
    column_count = len(plants) // row_count
    positioned_plants = [
        (plant, compute_slot_center(index, column_count, row_count, pitch_px))
        for index, plant in enumerate(plants)
        if plant
    ]
    return draw_strip(positioned_plants, 2 * FRAME_SIZE[0] + column_count * pitch_px)


def compute_slot_center(index: int, column_count: int, row_count: int, pitch_px: int = PITCH_PX) -> Point:
    """Return the slot's pixel position in the image of `draw_rack_level`. Row 0 is at the bottom."""
    row, column = divmod(index, column_count)
    frame_width, frame_height = FRAME_SIZE
    return Point(frame_width + (column + 0.5) * pitch_px, frame_height / 2 + ((row_count - 1) / 2 - row) * pitch_px)
