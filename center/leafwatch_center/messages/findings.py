"""Display text for a plant event's findings."""

from leafwatch.codes import describe_finding
from leafwatch.messages.events import PlantEvent


def describe_findings(plant: PlantEvent) -> dict[str, str]:
    """Return each finding's description by label, the diagnosis first."""
    descriptions = {}
    diagnosis = plant.diagnosis
    if diagnosis:
        descriptions[diagnosis.label] = describe_finding(diagnosis.label, diagnosis.kind, diagnosis.tested_on_real)
    for defect in plant.defects:
        descriptions[defect.label] = describe_finding(defect.label, "defect", defect.tested_on_real)
    return descriptions


def describe_plant(plant: PlantEvent) -> str:
    """Return the plant's findings or, if it has none, the reason for an unsure verdict."""
    return ", ".join(describe_findings(plant).values()) or (plant.reason or "").replace("_", " ")
