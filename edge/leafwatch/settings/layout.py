"""The layout file: racks on the robot's map, trays identified by a marker, and zones."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from leafwatch.errors import format_suggestion
from leafwatch.settings.fields import OneOrMore, Section, ShortText, create_key_error, find_duplicate

MAX_SLOTS = 200_000
MIN_PITCH_M = 0.005

Meters = Annotated[float, Field(ge=-100_000, le=100_000)]
PositiveInt = Annotated[int, Field(ge=1)]
MarkerId = Annotated[int, Field(ge=0, le=999)]


class Planting(Section):
    cultivar: ShortText | None = None
    baseline: str | None = None


class Grid(Planting):
    """A rectangular grid of `rows` rows with `count` slots each."""

    origin_m: tuple[Meters, Meters]
    heading_deg: float = Field(default=0, ge=-360, le=360)
    pitch_m: float = Field(ge=MIN_PITCH_M, le=5)
    count: PositiveInt
    rows: PositiveInt = 1
    row_pitch_m: float | None = Field(default=None, ge=-5, le=5)

    @property
    def slot_count(self) -> int:
        return self.count * self.rows

    @model_validator(mode="after")
    def _validate_row_pitch(self) -> Self:
        if self.row_pitch_m is not None and abs(self.row_pitch_m) < MIN_PITCH_M:
            message = f"the absolute value must be at least {MIN_PITCH_M} m, got {self.row_pitch_m:g}"
            raise create_key_error("row_pitch_m", message)
        return self


class Rack(Grid):
    name: ShortText
    levels: PositiveInt = 1
    map: ShortText | None = None


class Trays(Grid):
    """All trays or gutters that share one slot geometry, identified by a range of marker IDs."""

    first_marker: MarkerId
    last_marker: MarkerId
    marker_mm: float = Field(ge=5, le=1000)

    @property
    def markers(self) -> range:
        return range(self.first_marker, self.last_marker + 1)

    @model_validator(mode="after")
    def _validate_marker_range(self) -> Self:
        if not self.markers:
            message = f"must be at least first_marker ({self.first_marker}), got {self.last_marker}"
            raise create_key_error("last_marker", message)
        return self


class NamedZone(Planting):
    name: ShortText
    rack: ShortText
    levels: OneOrMore[PositiveInt] = ()
    first_slot: PositiveInt = 1
    last_slot: PositiveInt | None = None


class Layout(Section):
    racks: tuple[Rack, ...] = ()
    trays: tuple[Trays, ...] = ()
    zones: tuple[NamedZone, ...] = ()
    markers: Literal["4x4", "5x5", "6x6"] = "5x5"

    # Validators run in this order. The slot limit comes first, because the zone check enumerates slots.
    @model_validator(mode="after")
    def _validate_slot_count(self) -> Self:
        if not (self.racks or self.trays):
            raise create_key_error("racks", "a layout requires 'racks' or 'trays'")
        rack_slot_count = sum(rack.slot_count * rack.levels for rack in self.racks)
        tray_slot_count = sum(trays.slot_count * len(trays.markers) for trays in self.trays)
        if rack_slot_count + tray_slot_count > MAX_SLOTS:
            raise create_key_error("racks" if rack_slot_count else "trays", f"over the limit of {MAX_SLOTS} slots")
        return self

    @model_validator(mode="after")
    def _validate_uniqueness(self) -> Self:
        rack_name = find_duplicate(rack.name for rack in self.racks)
        if rack_name is not None:
            raise create_key_error("racks", f"two racks are named {rack_name}")
        origin_and_map = find_duplicate((rack.origin_m, rack.map) for rack in self.racks)
        if origin_and_map is not None:
            raise create_key_error("racks", f"two racks have origin_m {list(origin_and_map[0])}")
        zone_name = find_duplicate(zone.name for zone in self.zones)
        if zone_name is not None:
            raise create_key_error("zones", f"two zones are named {zone_name}")
        marker_id = find_duplicate(marker_id for trays in self.trays for marker_id in trays.markers)
        if marker_id is not None:
            raise create_key_error("trays", f"two trays have the marker {marker_id}")
        return self

    @model_validator(mode="after")
    def _validate_zones(self) -> Self:
        racks_by_name = {rack.name: rack for rack in self.racks}
        zone_names_by_slot: dict[tuple[str, int, int], str] = {}
        for index, zone in enumerate(self.zones):
            rack = racks_by_name.get(zone.rack)
            if not rack:
                suggestion = format_suggestion(zone.rack, racks_by_name)
                raise create_key_error(("zones", index, "rack"), f"no such rack; {suggestion}")
            _validate_zone_bounds(zone, index, rack)
            for level, slot_number in list_zone_slots(zone, rack):
                zone_name = zone_names_by_slot.setdefault((rack.name, level, slot_number), zone.name)
                if zone_name != zone.name:
                    message = f"level {level}, slot {slot_number} is already in the zone '{zone_name}'"
                    raise create_key_error(("zones", index), message)
        return self


def list_zone_slots(zone: NamedZone, rack: Rack) -> list[tuple[int, int]]:
    """Return the level and slot number of each slot of `zone`. A zone without `levels` covers every level."""
    levels = sorted(set(zone.levels)) or range(1, rack.levels + 1)
    slot_numbers = range(zone.first_slot, (zone.last_slot or rack.slot_count) + 1)
    return [(level, slot_number) for level in levels for slot_number in slot_numbers]


def _validate_zone_bounds(zone: NamedZone, zone_index: int, rack: Rack) -> None:
    highest_level = max(zone.levels, default=1)
    if highest_level > rack.levels:
        message = f"rack {rack.name} has {rack.levels} levels, got level {highest_level}"
        raise create_key_error(("zones", zone_index, "levels"), message)
    last_slot = zone.last_slot or rack.slot_count
    if last_slot > rack.slot_count:
        message = f"zone '{zone.name}': last_slot ({last_slot}) exceeds the {rack.slot_count} slots of rack {rack.name}"
        raise create_key_error(("zones", zone_index), message)
    if zone.first_slot > last_slot:
        message = f"zone '{zone.name}': first_slot ({zone.first_slot}) must not exceed last_slot ({last_slot})"
        raise create_key_error(("zones", zone_index), message)
