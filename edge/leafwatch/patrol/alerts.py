"""Zone alerts: a finding on many plants, mostly unsure verdicts, or an overdue visit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from leafwatch.codes import describe_finding
from leafwatch.messages.advice import OVERDUE_ADVICE, UNSURE_ADVICE, describe_alert_finding, get_advice
from leafwatch.messages.events import AlertBody, ZoneCondition
from leafwatch.patrol.clock import MIN_VALID_TIME
from leafwatch.patrol.plant_history import PlantHistory
from leafwatch.patrol.slot_map import Slot, SlotMap, Zone
from leafwatch.patrol.stored_records import (
    ActiveAlert,
    PlantRecord,
    ZoneVisit,
    delete_record,
    load_records,
    save_record,
)
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.alerts import AlertSettings

MIN_OBSERVED_FRACTION = 0.5  # of a zone, for it to count as visited or for an alert to clear
MAX_LISTED_LOCATIONS = 20
# The label with the highest total weight is evaluated first, and so names a symptom that has two labels.
DEFECT_WEIGHT = 2
DIAGNOSIS_WEIGHT = 3


class AlertKey(NamedTuple):
    zone: str
    condition: ZoneCondition
    label: str | None = None

    @classmethod
    def from_alert(cls, alert: ActiveAlert) -> AlertKey:
        return cls(alert.zone, alert.condition, alert.label)


@dataclass(frozen=True)
class ZonePopulation:
    zone_name: str
    patrol_number: int
    plants: Mapping[Slot, PlantRecord]  # including those last observed on earlier patrols
    observed_plants: Mapping[Slot, PlantRecord]  # on this patrol
    size: int  # the number of slots that are not known to be empty


class ZoneAlerts:
    def __init__(
        self,
        slot_map: SlotMap,
        history: PlantHistory,
        settings: AlertSettings,
        recorder: EventRecorder,
        state: Mapping[str, str],
    ) -> None:
        self.settings = settings
        self._slot_map = slot_map
        self._history = history
        self._recorder = recorder
        self._alerts_by_zone: dict[str, dict[AlertKey, ActiveAlert]] = {}
        for _, alert in load_records(state, ActiveAlert):
            self._alerts_by_zone.setdefault(alert.zone, {})[AlertKey.from_alert(alert)] = alert
        self._visit_times = {str(zone_name): visit.time for (zone_name,), visit in load_records(state, ZoneVisit)}
        stored_zone_names = self._alerts_by_zone.keys() | self._visit_times.keys()
        for zone_name in stored_zone_names - slot_map.zones.keys():
            self._remove_zone(zone_name, "the layout no longer has this zone")
        if slot_map.racks:  # a tray may never be used, so it cannot be overdue before its first visit
            for zone_name in slot_map.zones:
                if zone_name not in self._visit_times:
                    self._record_visit(zone_name, datetime.now(UTC))

    def evaluate_zone(self, zone: Zone, patrol_number: int) -> None:
        """Raise and clear the alerts of `zone`. Call it once the patrol will observe no more of its slots."""
        observations = self._history.select_observations(zone.slots, patrol_number)
        if len(observations) >= MIN_OBSERVED_FRACTION * len(zone.slots):
            self._record_visit(zone.name, max(observation.time for observation in observations.values()))
            self._clear_alert(AlertKey(zone.name, "overdue"), "has been seen again")
        plants = self._collect_plants(zone)
        population = ZonePopulation(
            zone_name=zone.name,
            patrol_number=patrol_number,
            plants=plants,
            observed_plants={slot: plant for slot, plant in plants.items() if slot in observations},
            # An unobserved slot may hold a healthy plant. Counting it keeps two affected plants from being 100%.
            size=sum(slot in plants or not self._is_known_empty(slot) for slot in zone.slots),
        )
        label_weights = Counter(dict.fromkeys(self._list_alert_labels(zone.name), 0))
        for plant in plants.values():
            for label, finding in plant.findings.items():
                label_weights[label] += DEFECT_WEIGHT if finding.kind == "defect" else DIAGNOSIS_WEIGHT
        for label, _ in label_weights.most_common():
            affected_plants = self._select_affected_plants(population, label)
            self._update_finding_alert(population, label, affected_plants)
            self._raise_finding_alert_if_due(population, label, affected_plants)
        self._evaluate_unsure_plants(population)

    def clear_harvested_alerts(self, zone: Zone) -> None:
        """A harvest command inspects no plant, so it clears only the alerts whose plants were all harvested."""
        remaining_ids = {plant.plant_id for plant in self._collect_plants(zone).values()}
        if not remaining_ids and not self._slot_map.racks:  # the tray may no longer be in use
            self._remove_zone(zone.name, "it was harvested")
            return
        for key, alert in list(self._alerts_by_zone.get(zone.name, {}).items()):
            if alert.plant_ids and remaining_ids.isdisjoint(alert.plant_ids):
                self._clear_alert(key, f"the plants with {alert.description} were harvested")

    def check_overdue(self, now: datetime) -> None:
        for zone_name, visit_time in self._visit_times.items():
            if visit_time < MIN_VALID_TIME <= now:  # the clock was set after that visit
                self._record_visit(zone_name, now)
            elif now - visit_time > timedelta(hours=self.settings.overdue_h):
                description = "overdue, and not seen"
                alert = ActiveAlert(zone=zone_name, condition="overdue", description=description, since=visit_time)
                self._raise_alert(alert, OVERDUE_ADVICE)

    def _collect_plants(self, zone: Zone) -> dict[Slot, PlantRecord]:
        occupants = ((slot, self._history.get_occupant(slot)) for slot in zone.slots)
        return {slot: plant for slot, plant in occupants if plant}

    def _is_known_empty(self, slot: Slot) -> bool:
        observation = self._history.observations.get(slot)
        return observation is not None and observation.state == "empty"

    def _select_affected_plants(self, population: ZonePopulation, label: str) -> dict[Slot, PlantRecord]:
        min_severity = self.settings.min_severity_by_label.get(label, self.settings.min_severity)
        return {
            slot: plant
            for slot, plant in population.plants.items()
            if label in plant.findings and plant.findings[label].severity >= min_severity
        }

    def _update_finding_alert(
        self, population: ZonePopulation, label: str, affected_plants: Mapping[Slot, PlantRecord]
    ) -> None:
        """Clear the active alert for `label`, if there is one, or else update its list of plants."""
        key = AlertKey(population.zone_name, "finding", label)
        alert = self._get_alert(key)
        if not alert:
            return
        affected_count = len(affected_plants)
        affected_ids = [plant.plant_id for plant in affected_plants.values()]
        unaffected_count = sum(
            slot not in affected_plants and not plant.is_unsure and label not in plant.inconclusive_labels
            for slot, plant in population.observed_plants.items()
        )
        conclusive_count = affected_count + unaffected_count
        has_enough_evidence = conclusive_count >= MIN_OBSERVED_FRACTION * population.size
        were_all_removed = {plant.plant_id for plant in population.plants.values()}.isdisjoint(alert.plant_ids)
        are_all_new = all(plant.first_patrol == population.patrol_number for plant in affected_plants.values())
        if were_all_removed and are_all_new:
            self._clear_alert(key, f"the plants with {alert.description} are gone")
        elif has_enough_evidence and affected_count <= self.settings.clear_threshold * conclusive_count:
            self._clear_alert(key, f"{alert.description} is down to {affected_count} of {population.size} plants")
        elif affected_ids and affected_ids != list(alert.plant_ids):
            self._save_alert(alert.model_copy(update={"plant_ids": affected_ids}))

    def _raise_finding_alert_if_due(
        self, population: ZonePopulation, label: str, affected_plants: Mapping[Slot, PlantRecord]
    ) -> None:
        # One symptom can get two labels, such as magnesium and yellow. Findings with the same onset count once.
        alert_labels = self._list_alert_labels(population.zone_name)
        unreported_count = sum(not _has_same_onset(plant, label, alert_labels) for plant in affected_plants.values())
        if (
            unreported_count < self.settings.min_plant_count
            or unreported_count / population.size < self.settings.raise_fraction
        ):
            return
        findings = [plant.findings[label] for plant in affected_plants.values()]
        kind = findings[0].kind
        tested_on_real = all(finding.tested_on_real for finding in findings)
        alert = ActiveAlert(
            zone=population.zone_name,
            condition="finding",
            label=label,
            tested_on_real=tested_on_real,
            description=describe_alert_finding(label, describe_finding(label, kind, tested_on_real)),
            since=min(finding.since for finding in findings),
            plant_ids=[plant.plant_id for plant in affected_plants.values()],
        )
        advice = get_advice(label, kind, self.settings.advice)
        self._raise_alert(alert, advice, list(affected_plants), population.size)

    def _evaluate_unsure_plants(self, population: ZonePopulation) -> None:
        settings = self.settings
        unsure_plants = {slot: plant for slot, plant in population.observed_plants.items() if plant.is_unsure}
        unsure_count = len(unsure_plants)
        conclusive_count = len(population.observed_plants) - unsure_count
        if unsure_count >= settings.min_plant_count and unsure_count > settings.unsure_fraction * population.size:
            alert = ActiveAlert(
                zone=population.zone_name,
                condition="mostly_unsure",
                description="no sure verdict",
                since=min(self._history.observations[slot].time for slot in unsure_plants),
                plant_ids=[plant.plant_id for plant in unsure_plants.values()],
            )
            self._raise_alert(alert, UNSURE_ADVICE, list(unsure_plants), population.size)
        elif conclusive_count >= (1 - settings.unsure_fraction / 2) * population.size:
            reason = "its plants get conclusive verdicts again" if population.size else "it is empty"
            self._clear_alert(AlertKey(population.zone_name, "mostly_unsure"), reason)

    def _raise_alert(self, alert: ActiveAlert, advice: str, slots: Sequence[Slot] = (), zone_size: int = 0) -> None:
        """Does nothing if `alert` is already active. `slots` are those of the affected plants, if it has any."""
        if self._get_alert(AlertKey.from_alert(alert)):
            return
        self._save_alert(alert)
        text = alert.description
        if slots:
            text += f" on {len(slots)} of {zone_size} plants ({len(slots) / zone_size:.0%})"
        text += f" since {alert.since.astimezone():%a %Y-%m-%d %H:%M %Z}. {advice}"
        self._recorder.add_event(_build_alert_event(alert, "raised", text, advice, slots, zone_size))

    def _clear_alert(self, key: AlertKey, reason: str) -> None:
        alert = self._get_alert(key)
        if alert:
            del self._alerts_by_zone[key.zone][key]
            delete_record(self._recorder, key, ActiveAlert)
            self._recorder.add_event(_build_alert_event(alert, "cleared", reason))

    def _get_alert(self, key: AlertKey) -> ActiveAlert | None:
        return self._alerts_by_zone.get(key.zone, {}).get(key)

    def _list_alert_labels(self, zone_name: str) -> list[str]:
        return [key.label for key in self._alerts_by_zone.get(zone_name, ()) if key.label]

    def _save_alert(self, alert: ActiveAlert) -> None:
        key = AlertKey.from_alert(alert)
        self._alerts_by_zone.setdefault(alert.zone, {})[key] = alert
        save_record(self._recorder, key, alert)

    def _record_visit(self, zone_name: str, time: datetime) -> None:
        self._visit_times[zone_name] = time
        save_record(self._recorder, (zone_name,), ZoneVisit(time=time))

    def _remove_zone(self, zone_name: str, reason: str) -> None:
        for key in list(self._alerts_by_zone.get(zone_name, ())):
            self._clear_alert(key, reason)
        self._visit_times.pop(zone_name, None)
        delete_record(self._recorder, (zone_name,), ZoneVisit)


def _has_same_onset(plant: PlantRecord, label: str, other_labels: Sequence[str]) -> bool:
    onset = plant.findings[label].since
    return any(plant.findings[other].since == onset for other in other_labels if other in plant.findings)


def _build_alert_event(
    alert: ActiveAlert,
    state: Literal["raised", "cleared"],
    text: str,
    advice: str | None = None,
    slots: Sequence[Slot] = (),
    zone_size: int = 0,
) -> AlertBody:
    return AlertBody(
        time=datetime.now(UTC),
        condition=alert.condition,
        state=state,
        message=f"{alert.zone}: {text}",
        since=alert.since,
        advice=advice,
        zone=alert.zone,
        label=alert.label,
        tested_on_real=alert.tested_on_real,
        plants=len(slots) if slots else None,
        share=len(slots) / zone_size if slots else None,
        locations=[str(slot) for slot in slots[:MAX_LISTED_LOCATIONS]],
    )
