"""Which plant each slot holds, and its findings, across patrols and restarts."""

import uuid
from collections.abc import Collection, Mapping
from datetime import datetime

from leafwatch.patrol.slot_map import Slot
from leafwatch.patrol.stored_records import (
    FindingRecord,
    PlantRecord,
    SlotObservation,
    delete_record,
    load_records,
    save_record,
)
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.vision.result import PlantResult

MIN_DIAMETER_RATIO = 0.65  # to the previous patrol; even a wilting plant shrinks less, so it must be a new seedling


class PlantHistory:
    """A plant is identified by its home slot: its slot in a marked tray, or else its slot on a rack.

    Zones consist of zone slots, which are rack slots unless the layout has no racks.
    """

    def __init__(self, recorder: EventRecorder, state: Mapping[str, str]) -> None:
        self._recorder = recorder
        self.plants_by_home = {Slot._make(home): plant for home, plant in load_records(state, PlantRecord)}
        self.observations = {Slot._make(slot): record for slot, record in load_records(state, SlotObservation)}
        self.home_by_slot = {plant.slot: home for home, plant in self.plants_by_home.items() if plant.slot}

    def get_occupant(self, zone_slot: Slot) -> PlantRecord | None:
        home = self.home_by_slot.get(zone_slot)
        return self.plants_by_home[home] if home else None

    def is_replaced(self, home: Slot, diameter_px: int | None, cultivar: str | None) -> bool:
        """Whether a plant with this diameter and cultivar must be another one than that recorded for `home`."""
        plant = self.plants_by_home.get(home)
        if not plant:
            return False
        if diameter_px is not None and diameter_px < MIN_DIAMETER_RATIO * (plant.diameter_px or 0):
            return True
        return home.rack is not None and None not in (cultivar, plant.cultivar) and cultivar != plant.cultivar

    def record_plant(
        self,
        home: Slot,
        zone_slot: Slot | None,
        result: PlantResult,
        diameter_px: int | None,
        cultivar: str | None,
        patrol_number: int,
        time: datetime,
    ) -> PlantRecord:
        """Update the plant at `home`. An earlier finding is kept if `result` is inconclusive about its label.

        `zone_slot` is None for a tray whose position on the racks is unknown.
        """
        previous = self.plants_by_home.get(home) or PlantRecord(
            plant_id=uuid.uuid4().hex, first_seen=time, first_patrol=patrol_number, cultivar=cultivar
        )
        inconclusive_labels = [*result.not_checked, *result.borderline_labels]
        is_unsure = result.verdict == "unsure"
        findings = {
            label: finding for label, finding in previous.findings.items() if is_unsure or label in inconclusive_labels
        }
        for finding in result.extent.findings:
            earlier_finding = previous.findings.get(finding.label)
            findings[finding.label] = FindingRecord(
                kind=finding.kind,
                tested_on_real=finding.tested_on_real,
                severity=finding.severity,
                since=earlier_finding.since if earlier_finding else time,
            )
        if zone_slot:
            if self.home_by_slot.get(zone_slot, home) != home:
                self.vacate_slot(zone_slot)
            self.record_observation(zone_slot, SlotObservation(patrol=patrol_number, time=time, state="occupied"))
        changes = {
            "slot": zone_slot or previous.slot,
            "cultivar": cultivar,
            "diameter_px": diameter_px or previous.diameter_px,
            "last_patrol": patrol_number,
            "is_unsure": is_unsure,
            "findings": findings,
            "inconclusive_labels": inconclusive_labels,
        }
        plant = previous.model_copy(update=changes)
        self._save_plant(home, plant)
        return plant

    def vacate_slot(self, zone_slot: Slot) -> None:
        """Remove the occupant, if any. A plant in a tray keeps its record, since the tray has only moved."""
        home = self.home_by_slot.get(zone_slot)
        if home == zone_slot:
            self.remove_plant(zone_slot)
        elif home:
            self._save_plant(home, self.plants_by_home[home].model_copy(update={"slot": None}))

    def remove_plant(self, home: Slot) -> PlantRecord | None:
        plant = self._pop_plant(home)
        if plant:
            delete_record(self._recorder, home, PlantRecord)
        return plant

    def record_observation(self, zone_slot: Slot, observation: SlotObservation) -> None:
        self.observations[zone_slot] = observation
        save_record(self._recorder, zone_slot, observation)

    def delete_observation(self, zone_slot: Slot) -> None:
        self.observations.pop(zone_slot, None)
        delete_record(self._recorder, zone_slot, SlotObservation)

    def was_observed(self, zone_slot: Slot, patrol_number: int) -> bool:
        observation = self.observations.get(zone_slot)
        return observation is not None and observation.patrol == patrol_number

    def select_observations(self, zone_slots: Collection[Slot], patrol_number: int) -> dict[Slot, SlotObservation]:
        return {slot: self.observations[slot] for slot in zone_slots if self.was_observed(slot, patrol_number)}

    def _save_plant(self, home: Slot, plant: PlantRecord) -> None:
        self._pop_plant(home)
        self.plants_by_home[home] = plant
        if plant.slot:
            self.home_by_slot[plant.slot] = home
        save_record(self._recorder, home, plant)

    def _pop_plant(self, home: Slot) -> PlantRecord | None:
        plant = self.plants_by_home.pop(home, None)
        if plant and plant.slot:
            del self.home_by_slot[plant.slot]
        return plant
