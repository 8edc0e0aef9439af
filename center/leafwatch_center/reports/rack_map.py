"""The rack map, and the slots that changed between patrols."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from sqlalchemy import Connection, func, select

from leafwatch.messages.events import RackShape
from leafwatch_center.database.connection import AnyRow
from leafwatch_center.database.tables import slots
from leafwatch_center.errors import NotFoundError
from leafwatch_center.repositories.patrols import load_rack_shapes
from leafwatch_center.repositories.slots import TRAY_RACK, SlotChange, SlotObservation, SlotState

SLOTS_PER_PAGE = 2000
SELECT_SLOTS = select(slots.c.station_id, slots.c.rack, slots.c.level, slots.c.slot, slots.c.change, slots.c.sight)

DisplayState = Literal[SlotState, "stale", "not_seen"]
SlotPosition = tuple[int, str]  # level and slot name


@dataclass(frozen=True)
class SlotView:
    station_id: int
    rack: str
    level: int
    slot: str
    look: DisplayState = "not_seen"
    change: SlotChange | None = None
    sight: SlotObservation | None = None  # the latest observation

    @classmethod
    def from_row(cls, row: AnyRow, stale_before: datetime) -> SlotView:
        station_id, rack, level, slot, change, observation_json = row
        observation = SlotObservation.model_validate_json(observation_json)
        display_state: DisplayState = "stale" if observation.time < stale_before else observation.state
        return cls(station_id, rack, level, slot, display_state, change, observation)

    @property
    def location(self) -> str:
        if self.rack == TRAY_RACK:
            return f"tray {self.level}, slot {self.slot}"
        if self.level == 0:
            return f"rack {self.rack}, slot {self.slot}"
        return f"rack {self.rack}, level {self.level}, slot {self.slot}"


@dataclass(frozen=True)
class RackLevel:
    number: int
    slots_in_a_row: int | None
    slots: list[SlotView]


@dataclass(frozen=True)
class RackMap:
    station_id: int
    racks: dict[str, dict[str, int]]  # slot counts by rack, then by display state
    rack: str
    page: int
    pages: int
    levels: list[RackLevel]


@dataclass(frozen=True)
class SlotChanges:
    counts: dict[str, int]
    first: list[SlotView]


def build_rack_map(
    connection: Connection, station_id: int, rack: str | None, page: int, stale_before: datetime
) -> RackMap:
    """Return one page, counted from 1, of a rack's slots. If `rack` is None, the first rack is used."""
    shapes = load_rack_shapes(connection, station_id)
    state_counts = _count_display_states(connection, station_id, shapes, stale_before)
    if rack is None:
        rack = next(iter(state_counts), TRAY_RACK)
    if state_counts and rack not in state_counts:
        raise NotFoundError(f"station {station_id} has no rack '{rack}'")

    shape = shapes.get(rack)
    rack_conditions = slots.c.station_id == station_id, slots.c.rack == rack
    observed_positions = connection.execute(select(slots.c.level, slots.c.slot).where(*rack_conditions)).all()
    positions = _order_positions(observed_positions, shape)
    page_positions = positions[(page - 1) * SLOTS_PER_PAGE : page * SLOTS_PER_PAGE]
    query = SELECT_SLOTS.where(
        *rack_conditions,
        slots.c.level.in_({level for level, _ in page_positions}),
        slots.c.slot.in_({slot for _, slot in page_positions}),
    )
    rows = {(row.level, row.slot): row for row in connection.execute(query)}

    views_by_level: dict[int, list[SlotView]] = defaultdict(list)
    for level, slot in page_positions:
        row = rows.get((level, slot))
        view = SlotView.from_row(row, stale_before) if row else SlotView(station_id, rack, level, slot)
        views_by_level[level].append(view)
    slots_per_row = shape.count if shape else None
    levels = [RackLevel(level, slots_per_row, views) for level, views in views_by_level.items()]
    page_count = max(1, math.ceil(len(positions) / SLOTS_PER_PAGE))
    return RackMap(station_id, state_counts, rack, page, page_count, levels)


def _order_positions(observed_positions: Iterable[AnyRow], shape: RackShape | None) -> list[SlotPosition]:
    """List the layout's slots, then any other observed slots. With a layout, the top level comes first."""
    slots_by_level: dict[int, dict[str, None]] = {}  # the inner dicts are ordered sets
    if shape:
        slot_names = [str(number) for number in range(1, shape.rows * shape.count + 1)]
        slots_by_level = {level: dict.fromkeys(slot_names) for level in range(1, shape.levels + 1)}
    extra_positions = [(level, slot) for level, slot in observed_positions if slot not in slots_by_level.get(level, ())]
    for level, slot in sorted(extra_positions, key=lambda position: _make_natural_sort_key(position[1])):
        slots_by_level.setdefault(level, {})[slot] = None
    levels = sorted(slots_by_level, reverse=shape is not None)
    return [(level, slot) for level in levels for slot in slots_by_level[level]]


def _make_natural_sort_key(name: str) -> str:
    """Zero-pad numbers, so that "2" sorts before "10"."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), name)


def _count_display_states(
    connection: Connection, station_id: int, shapes: Mapping[str, RackShape], stale_before: datetime
) -> dict[str, dict[str, int]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    query = (
        select(slots.c.rack, slots.c.state, func.count(), func.count().filter(slots.c.time >= stale_before))
        .where(slots.c.station_id == station_id)
        .group_by(slots.c.rack, slots.c.level, slots.c.state)  # the order of the index
    )
    for rack, state, slot_count, fresh_count in connection.execute(query):
        counts[rack][state] += fresh_count
        counts[rack]["stale"] += slot_count - fresh_count
    for rack, shape in shapes.items():
        counts[rack]["not_seen"] = shape.levels * shape.rows * shape.count - counts[rack].total()
    return {
        rack: {state: count for state, count in counts[rack].items() if count > 0}
        for rack in sorted(counts, key=_make_natural_sort_key)
    }


def summarize_slot_changes(connection: Connection, stale_before: datetime, limit: int) -> SlotChanges:
    """Count the changes between each slot's last two patrols, and list up to `limit` slots, most severe first."""
    counts: dict[str, int] = {}
    views: list[SlotView] = []
    for change in get_args(SlotChange):
        conditions = slots.c.change == change, slots.c.time >= stale_before
        slot_count = connection.execute(select(func.count()).where(*conditions)).scalar_one()
        if slot_count:
            counts[change] = slot_count
            query = SELECT_SLOTS.where(*conditions).order_by(slots.c.time.desc()).limit(limit - len(views))
            views += [SlotView.from_row(row, stale_before) for row in connection.execute(query)]
    return SlotChanges(counts, views)


def list_alert_slots(
    connection: Connection, station_id: int, zone: str, label: str | None, limit: int, stale_before: datetime
) -> list[SlotView]:
    """Return the zone's slots that currently show `label`, or its unsure slots if `label` is None."""
    state = "affected" if label else "unsure"
    query = SELECT_SLOTS.where(slots.c.station_id == station_id, slots.c.state == state, slots.c.zone == zone)
    views = [SlotView.from_row(row, stale_before) for row in connection.execute(query)]
    if label:
        views = [view for view in views if view.sight and label in view.sight.labels]
    views.sort(key=lambda view: (view.level, _make_natural_sort_key(view.slot)))
    return views[:limit]
