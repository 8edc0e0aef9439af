"""Starts and ends patrols, and turns located plants and empty slots into events, plant history and zone alerts."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Literal

from leafwatch.messages.events import LocationFields, PatrolBody, RackShape, SlotBody, ZoneCoverage
from leafwatch.patrol.alerts import MAX_LISTED_LOCATIONS, ZoneAlerts
from leafwatch.patrol.clock import SteadyClock
from leafwatch.patrol.locator import PlantLocation
from leafwatch.patrol.plant_history import PlantHistory
from leafwatch.patrol.slot_map import Slot, SlotMap, Zone, format_slot_ranges
from leafwatch.patrol.stored_records import PatrolState, PlantRecord, SlotObservation, load_records, save_record
from leafwatch.pipeline.event_builders import PlantIdentity
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.schema import StationSettings
from leafwatch.tracking.track import TrackResult


class PatrolSession:
    def __init__(
        self, slot_map: SlotMap, settings: StationSettings, recorder: EventRecorder, state: Mapping[str, str]
    ) -> None:
        """`state` is the stored state, from which an interrupted patrol resumes."""
        assert settings.patrol
        self._slot_map = slot_map
        self._recorder = recorder
        self._idle_timeout_s = settings.patrol.idle_s
        self._history = PlantHistory(recorder, state)
        self.clock = SteadyClock(recorder, state)
        self.alerts = ZoneAlerts(slot_map, self._history, settings.alerts, recorder, state)
        self.patrol = next((patrol for _, patrol in load_records(state, PatrolState)), PatrolState())
        self._observed_slot_counts: Counter[Zone] = Counter()
        if self.patrol.id:
            observed_slots = self._history.select_observations(slot_map.zone_by_slot, self.patrol.number)
            self._observed_slot_counts.update(slot_map.zone_by_slot[slot] for slot in observed_slots)
        if self.clock.was_set_back:  # the downtime is unknown, and one patrol must not span several days
            self.end_patrol()

    def start_patrol(self, time: datetime, patrol_id: str | None = None, was_commanded: bool = False) -> None:
        self.end_patrol()
        patrol_id = patrol_id or f"{time:%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:4]}"
        number = self.patrol.number + 1
        self._save_patrol(PatrolState(number=number, id=patrol_id, started=time, was_commanded=was_commanded))
        self._record_activity(time)
        racks = [
            RackShape(name=rack.name, levels=rack.levels, rows=rack.rows, count=rack.count)
            for rack in self._slot_map.racks.values()
        ]
        self._recorder.add_event(PatrolBody(time=time, patrol_id=patrol_id, state="started", started=time, racks=racks))

    def end_patrol(self) -> None:
        """Evaluate the alerts of the visited zones and report coverage. Does nothing if no patrol is running."""
        patrol = self.patrol
        if not patrol.id:
            return
        assert patrol.started
        for zone in self._observed_slot_counts:
            self.alerts.evaluate_zone(zone, patrol.number)
        zones = [self._compute_zone_coverage(zone) for zone in self._observed_slot_counts]
        slot_count = self._count_slots_in_use()
        occupied_count = sum(zone.occupied for zone in zones)
        empty_count = sum(zone.empty for zone in zones)
        event = PatrolBody(
            time=datetime.now(UTC),
            patrol_id=patrol.id,
            state="ended",
            started=patrol.started,
            slots=slot_count,
            occupied=occupied_count,
            empty=empty_count,
            not_seen=slot_count - occupied_count - empty_count,
            coverage=round((occupied_count + empty_count) / max(1, slot_count), 4),
            unlocated_plants=patrol.unlocated_plants,
            zones=zones,
        )
        self._recorder.add_event(event)
        self._save_patrol(PatrolState(number=patrol.number))
        self._observed_slot_counts.clear()

    def is_idle(self, now: datetime) -> bool:
        last_active = self.patrol.last_active
        return last_active is not None and (now - last_active).total_seconds() > self._idle_timeout_s

    def record_plant(
        self,
        track_result: TrackResult,
        location: PlantLocation,
        canopy_slots: Sequence[Slot] = (),
        is_requested: bool = False,
    ) -> str:
        """Record a plant and return its id.

        Args:
            track_result: The plant's result and frame.
            location: Its slots, or the reason why they are unknown.
            canopy_slots: Other slots under the same closed canopy, which get the same verdict.
            is_requested: A trigger named this slot, so report it even if this patrol already has.
        """
        time = track_result.frame.time
        home = location.home_slot
        zone_slot = self._select_zone_slot(location)
        self._start_patrol_if_due(time, zone_slot)
        if not home:
            self._save_patrol(self.patrol.model_copy(update={"unlocated_plants": self.patrol.unlocated_plants + 1}))
            self._record_activity(time)
            return self._recorder.record_plant(track_result, self.build_location_fields(location))
        if self._history.home_by_slot.get(home, home) != home:
            # A tray occupied this slot. No marker was read this time, so the plant's identity is unknown.
            return self._recorder.record_plant(track_result, self.build_location_fields(location))
        previous = self._history.plants_by_home.get(home)
        if previous and previous.last_patrol == self.patrol.number and not is_requested:
            return previous.plant_id

        result = track_result.result
        is_whole_plant = not result.plant.is_truncated and not canopy_slots
        is_measurable = is_whole_plant and result.quality_issue in (None, "too_small")
        diameter_px = result.traits.diameter_px if is_measurable else None
        if self._history.is_replaced(home, diameter_px, self._get_cultivar(location)):
            self._record_slot_event(location, "occupied", time, self._history.remove_plant(home), "replaced")
        for slot in {slot for slot in canopy_slots if not self._was_observed(slot)}:
            self._update_history(track_result, PlantLocation.from_slot(slot))
        plant = self._update_history(track_result, location, diameter_px)
        container_name = location.rack_slot.container_name if location.rack_slot else None
        identity = PlantIdentity(
            plant_id=plant.plant_id,
            first_seen=plant.first_seen,
            since={finding.label: plant.findings[finding.label].since for finding in result.extent.findings},
            also_slots=sorted(slot.number for slot in canopy_slots if slot.container_name == container_name),
        )
        self._recorder.record_plant(track_result, self.build_location_fields(location), identity)
        self._evaluate_completed_zones([zone_slot, *canopy_slots])
        return plant.plant_id

    def record_empty_slot(self, slot: Slot, time: datetime, is_requested: bool = False) -> None:
        """`is_requested` is as in `record_plant`."""
        history = self._history
        is_zone_slot = slot in self._slot_map.zone_by_slot
        if not is_zone_slot and slot not in history.plants_by_home:
            return
        self._start_patrol_if_due(time, slot)
        occupant = history.get_occupant(slot) or history.plants_by_home.get(slot)
        was_reported = self._was_observed(slot) or (occupant and occupant.last_patrol == self.patrol.number)
        if was_reported and not is_requested:
            return
        removed_plant = history.remove_plant(slot)
        history.vacate_slot(slot)
        if is_zone_slot:
            self._count_observed_slot(slot)
            steady_time = self.clock.convert_wall_time(time)
            observation = SlotObservation(patrol=self.patrol.number, time=steady_time, state="empty")
            history.record_observation(slot, observation)
        self._record_activity(time)
        self._record_slot_event(PlantLocation.from_slot(slot), "empty", time, removed_plant, "harvested")
        self._evaluate_completed_zones([slot])

    def record_harvest(self, slots: Sequence[Slot]) -> None:
        """Remove the plants in `slots`. The slots become unobserved, since they may have been replanted."""
        now = datetime.now(UTC)
        harvested_zones = set()
        for slot in slots:
            home = self._history.home_by_slot.get(slot, slot)
            removed_plant = self._history.remove_plant(home)
            zone_slot = removed_plant.slot if removed_plant and removed_plant.slot else slot
            zone = self._slot_map.zone_by_slot.get(zone_slot)
            if zone:
                harvested_zones.add(zone)
                if self.patrol.id and self._was_observed(zone_slot):
                    self._observed_slot_counts[zone] -= 1
                self._history.delete_observation(zone_slot)
            if removed_plant:
                location = PlantLocation(zone_slot if zone_slot.rack else None, None if home.rack else home)
                self._record_slot_event(location, "not_seen", now, removed_plant, "harvested")
        self._observed_slot_counts = +self._observed_slot_counts  # drops the zones whose count is zero
        for zone in harvested_zones:
            self.alerts.clear_harvested_alerts(zone)

    def build_location_fields(self, location: PlantLocation) -> LocationFields:
        rack_slot = location.rack_slot
        tray_slot = location.tray_slot
        zone_slot = self._select_zone_slot(location)
        zone = self._slot_map.zone_by_slot.get(zone_slot) if zone_slot else None
        return LocationFields(
            patrol_id=self.patrol.id,
            location=str(location),
            unlocated=location.unlocated_reason,
            rack=rack_slot.rack if rack_slot else None,
            level=rack_slot.level if rack_slot else None,
            slot=rack_slot.number if rack_slot else None,
            tray=tray_slot.level if tray_slot else None,
            tray_slot=tray_slot.number if tray_slot else None,
            zone=zone.name if zone else None,
            cultivar=self._get_cultivar(location),
        )

    def _select_zone_slot(self, location: PlantLocation) -> Slot | None:
        return location.rack_slot if self._slot_map.racks else location.tray_slot

    def _get_cultivar(self, location: PlantLocation) -> str | None:
        return self._slot_map.get_cultivar(location.rack_slot, location.tray_slot)

    def _was_observed(self, zone_slot: Slot) -> bool:
        return self._history.was_observed(zone_slot, self.patrol.number)

    def _start_patrol_if_due(self, time: datetime, zone_slot: Slot | None) -> None:
        """A robot that drives in a loop starts its next patrol when it returns to a slot after `patrol.idle_s`."""
        now = self.clock.convert_wall_time(time)
        has_returned = False
        if zone_slot and self._was_observed(zone_slot) and not self.patrol.was_commanded:
            elapsed = now - self._history.observations[zone_slot].time
            has_returned = elapsed.total_seconds() > self._idle_timeout_s
        if has_returned or not self.patrol.id or self.is_idle(now):
            self.start_patrol(time)

    def _update_history(
        self, track_result: TrackResult, location: PlantLocation, diameter_px: int | None = None
    ) -> PlantRecord:
        home = location.home_slot
        assert home
        time = track_result.frame.time
        zone_slot = self._select_zone_slot(location)
        if zone_slot:
            self._count_observed_slot(zone_slot)
            # A marked tray displaces a plant that was identified by the rack slot alone.
            displaced_plant = self._history.remove_plant(zone_slot) if zone_slot != home else None
            if displaced_plant:
                self._record_slot_event(location, "occupied", time, displaced_plant, "replaced")
        self._record_activity(time)
        return self._history.record_plant(
            home=home,
            zone_slot=zone_slot,
            result=track_result.result,
            diameter_px=diameter_px,
            cultivar=self._get_cultivar(location),
            patrol_number=self.patrol.number,
            time=self.clock.convert_wall_time(time),
        )

    def _count_observed_slot(self, zone_slot: Slot) -> None:
        if not self._was_observed(zone_slot):
            self._observed_slot_counts[self._slot_map.zone_by_slot[zone_slot]] += 1

    def _count_slots_in_use(self) -> int:
        """A layout may define more trays than exist, so only trays that were ever observed count."""
        zones = list(self._slot_map.zones.values())
        if not self._slot_map.racks:
            observed_zones = {self._slot_map.zone_by_slot.get(slot) for slot in self._history.observations}
            zones = [zone for zone in zones if zone in observed_zones]
        return sum(len(zone.slots) for zone in zones)

    def _evaluate_completed_zones(self, slots: Iterable[Slot | None]) -> None:
        zone_by_slot = self._slot_map.zone_by_slot
        for zone in {zone_by_slot[slot] for slot in slots if slot in zone_by_slot}:
            if self._observed_slot_counts[zone] >= len(zone.slots):
                self.alerts.evaluate_zone(zone, self.patrol.number)

    def _compute_zone_coverage(self, zone: Zone) -> ZoneCoverage:
        observations = self._history.select_observations(zone.slots, self.patrol.number)
        state_counts = Counter(observation.state for observation in observations.values())
        unobserved_slots = [slot for slot in zone.slots if slot not in observations]
        return ZoneCoverage(
            zone=zone.name,
            slots=len(zone.slots),
            occupied=state_counts["occupied"],
            empty=state_counts["empty"],
            not_seen=len(unobserved_slots),
            not_seen_slots=list(islice(format_slot_ranges(unobserved_slots), MAX_LISTED_LOCATIONS)),
        )

    def _record_slot_event(
        self,
        location: PlantLocation,
        state: Literal["occupied", "empty", "not_seen"],
        time: datetime,
        removed_plant: PlantRecord | None,
        removal_reason: Literal["harvested", "replaced"],
    ) -> None:
        event = SlotBody(
            time=time,
            state=state,
            gone_plant_id=removed_plant.plant_id if removed_plant else None,
            gone=removal_reason if removed_plant else None,
        )
        self._recorder.add_event(event.with_location(self.build_location_fields(location)))

    def _record_activity(self, time: datetime) -> None:
        self._save_patrol(self.patrol.model_copy(update={"last_active": self.clock.convert_wall_time(time)}))
        self.clock.save_checkpoint()

    def _save_patrol(self, patrol: PatrolState) -> None:
        self.patrol = patrol
        save_record(self._recorder, (), patrol)
