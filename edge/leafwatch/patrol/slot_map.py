"""The layout as slots and zones. Coordinates are in meters, with the y axis to the left of the x axis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from leafwatch.errors import CommandRejectedError, format_suggestion
from leafwatch.geometry import Point, Transform2D
from leafwatch.messages.commands import HarvestCommand
from leafwatch.settings.layout import Grid, Layout, Rack, Trays, list_zone_slots

SLOT_TOLERANCE = 0.4  # in pitches; a plant farther from a slot's center could equally belong to the next slot


class Slot(NamedTuple):
    """A slot on a level of a rack, or in a marked tray."""

    rack: str | None  # None for a tray
    level: int  # for a tray, its marker id
    number: int

    @property
    def container_name(self) -> str:
        return f"tray {self.level}" if self.rack is None else f"rack {self.rack}, level {self.level}"

    def __str__(self) -> str:
        return f"{self.container_name}, slot {self.number}"


@dataclass(frozen=True, eq=False)
class Zone:
    name: str
    slots: Sequence[Slot] = field(repr=False)
    cultivar: str | None
    baseline: str | None


class SlotGrid:
    """The slot positions of a rack level or a tray. Slots are numbered from 1 in row-major order."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        row_pitch_m = grid.row_pitch_m or grid.pitch_m
        self.min_pitch_m = min(grid.pitch_m, abs(row_pitch_m))
        # A cell coordinate is (column, row), counted from 0.
        self._cell_to_meters = (
            Transform2D.from_translation(Point(*grid.origin_m))
            @ Transform2D.from_rotation(math.radians(grid.heading_deg))
            @ Transform2D.from_scale(grid.pitch_m, row_pitch_m)
        )
        self._meters_to_cell = self._cell_to_meters.invert()

    @property
    def max_distance_m(self) -> float:
        """The distance from the coordinate origin, which is a tray's marker, to the farthest slot."""
        grid = self._grid
        corner_numbers = (1, grid.count, grid.slot_count - grid.count + 1, grid.slot_count)
        return max(self.compute_slot_center(number).length for number in corner_numbers)

    def compute_slot_center(self, number: int) -> Point:
        row, column = divmod(number - 1, self._grid.count)
        return self._cell_to_meters.transform_point(Point(column, row))

    def find_slot_number(self, point: Point, tolerance: float = SLOT_TOLERANCE) -> int | None:
        """Return the slot whose center is within `tolerance` pitches of `point` on both axes."""
        cell = self._meters_to_cell.transform_point(point)
        column = round(cell.x)
        row = round(cell.y)
        is_near = max(abs(cell.x - column), abs(cell.y - row)) <= tolerance
        is_inside = 0 <= column < self._grid.count and 0 <= row < self._grid.rows
        return self._compute_slot_number(column, row) if is_near and is_inside else None

    def list_enclosed_slot_numbers(self, corners: Sequence[Point]) -> list[int]:
        """Return the slots in the grid-aligned bounding box of `corners`, a superset of those in their polygon."""
        cells = [self._meters_to_cell.transform_point(corner) for corner in corners]
        columns = _compute_index_range([cell.x for cell in cells], self._grid.count)
        rows = _compute_index_range([cell.y for cell in cells], self._grid.rows)
        return [self._compute_slot_number(column, row) for row in rows for column in columns]

    def _compute_slot_number(self, column: int, row: int) -> int:
        return row * self._grid.count + column + 1


class SlotMap:
    """Zones consist of rack slots. In a layout without racks, each tray is a zone."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.racks: dict[str, Rack] = {rack.name: rack for rack in layout.racks}
        self.trays: dict[int, Trays] = {marker: tray for tray in layout.trays for marker in tray.markers}
        self.zone_by_slot: dict[Slot, Zone] = {}
        self.zones: dict[str, Zone] = {}
        for zone in layout.zones:
            rack = self.racks[zone.rack]
            slots = [Slot(rack.name, level, number) for level, number in list_zone_slots(zone, rack)]
            self._add_zone(Zone(zone.name, slots, zone.cultivar or rack.cultivar, zone.baseline or rack.baseline))
        for rack in layout.racks:
            for level in range(1, rack.levels + 1):
                self._add_default_zone(rack.name, level, rack)
        if not layout.racks:
            for marker, tray in self.trays.items():
                self._add_default_zone(None, marker, tray)

    def get_cultivar(self, rack_slot: Slot | None, tray_slot: Slot | None) -> str | None:
        return next((source.cultivar for source in self._list_plantings(rack_slot, tray_slot) if source.cultivar), None)

    def get_baseline(self, rack_slot: Slot | None, tray_slot: Slot | None) -> str | None:
        return next((source.baseline for source in self._list_plantings(rack_slot, tray_slot) if source.baseline), None)

    def select_harvested_slots(self, command: HarvestCommand) -> list[Slot]:
        """Raises `CommandRejectedError` if `command` matches no slot of the layout."""
        if command.zone is not None:
            if command.zone not in self.zones:
                suggestion = format_suggestion(command.zone, self.zones)
                raise CommandRejectedError(f"the layout has no zone '{command.zone}'; {suggestion}")
            candidates = self.zones[command.zone].slots
        elif command.tray in self.trays:
            candidates = _list_slots(None, command.tray, self.trays[command.tray])
        else:
            candidates = [slot for slot in self.zone_by_slot if slot.rack and slot.rack == command.rack]
        slots = [
            slot for slot in candidates if command.level in (None, slot.level) and command.slot in (None, slot.number)
        ]
        if not slots:
            selector = command.model_dump(exclude={"type"}, exclude_none=True)
            raise CommandRejectedError(f"the layout has no slot that matches {selector}")
        return slots

    def _list_plantings(self, rack_slot: Slot | None, tray_slot: Slot | None) -> Iterator[Trays | Zone]:
        """A tray's cultivar and baseline take precedence over those of the zone that it stands in."""
        if tray_slot:
            yield self.trays[tray_slot.level]
        if rack_slot in self.zone_by_slot:
            yield self.zone_by_slot[rack_slot]

    def _add_default_zone(self, rack_name: str | None, level: int, grid: Grid) -> None:
        """Add a zone for those slots of a level or tray that are in no named zone."""
        slots = [slot for slot in _list_slots(rack_name, level, grid) if slot not in self.zone_by_slot]
        if not slots:
            return
        name = slots[0].container_name
        if name in self.zones:  # a named zone already has the default name
            name += ", the rest"
        self._add_zone(Zone(name, slots, grid.cultivar, grid.baseline))

    def _add_zone(self, zone: Zone) -> None:
        self.zones[zone.name] = zone
        self.zone_by_slot |= dict.fromkeys(zone.slots, zone)


def format_slot_ranges(slots: Sequence[Slot]) -> Iterator[str]:
    """Yield one string for each run of consecutive slots, such as 'rack 3, level 2, slots 14 to 20'."""
    slot_set = set(slots)
    for first in slots:
        if first._replace(number=first.number - 1) in slot_set:
            continue
        last_number = first.number
        while first._replace(number=last_number + 1) in slot_set:
            last_number += 1
        if last_number == first.number:
            yield str(first)
        else:
            yield f"{first.container_name}, slots {first.number} to {last_number}"


def _list_slots(rack_name: str | None, level: int, grid: Grid) -> list[Slot]:
    return [Slot(rack_name, level, number) for number in range(1, grid.slot_count + 1)]


def _compute_index_range(coordinates: Sequence[float], count: int) -> range:
    return range(max(0, math.ceil(min(coordinates))), min(count, math.floor(max(coordinates)) + 1))
