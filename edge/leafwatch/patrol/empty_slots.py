"""Distinguishes an empty slot from an unobserved one: its center was in view, without a plant, in most frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from leafwatch.geometry import Point
from leafwatch.patrol.locator import ImageToGridTransform
from leafwatch.patrol.slot_map import Slot
from leafwatch.vision.types import Plant, SegmentationResult

OCCUPANT_RADIUS = 0.5  # in pitches; a plant centered this close to a slot occupies it
MIN_EMPTY_VOTES = 3
MIN_EMPTY_FRACTION = 0.8
VIEWS_UNTIL_DECISION = 5  # consecutive views that do not show the slot


@dataclass
class SlotVotes:
    first_seen: datetime
    empty_count: int = 0
    total_count: int = 0
    views_since_visible: int = 0


class EmptySlotDetector:
    def __init__(self) -> None:
        self._votes: dict[Slot, SlotVotes] = {}

    def add_view(
        self, transforms: Sequence[ImageToGridTransform], segmentation: SegmentationResult, time: datetime
    ) -> None:
        for votes in self._votes.values():
            votes.views_since_visible += 1
        for transform in transforms:
            radius_px = OCCUPANT_RADIUS * transform.pitch_px
            for slot, pixel in transform.find_visible_slots(segmentation.region):
                votes = self._votes.setdefault(slot, SlotVotes(time))
                votes.total_count += 1
                votes.views_since_visible = 0
                if not any(_occupies_slot(plant, pixel, radius_px) for plant in segmentation.plants):
                    votes.empty_count += 1

    def pop_empty_slots(
        self, include_visible: bool = False, min_votes: int = MIN_EMPTY_VOTES
    ) -> list[tuple[Slot, datetime]]:
        """Decide the slots that have left the frame, and return the empty ones with the time they were first seen."""
        empty_slots = []
        for slot, votes in list(self._votes.items()):
            if include_visible or votes.views_since_visible >= VIEWS_UNTIL_DECISION:
                del self._votes[slot]
                if votes.empty_count >= max(min_votes, MIN_EMPTY_FRACTION * votes.total_count):
                    empty_slots.append((slot, votes.first_seen))
        return empty_slots


def _occupies_slot(plant: Plant, slot_center: Point, radius_px: float) -> bool:
    return plant.box.center.measure_distance(slot_center) <= radius_px or plant.contains_point(slot_center)
