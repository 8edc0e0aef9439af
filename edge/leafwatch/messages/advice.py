"""The advice text of alerts. It recommends checks only, because an image never justifies a nutrient dose."""

from collections.abc import Mapping

from leafwatch.messages.events import Fault

FAULT_ADVICE: dict[Fault, str] = {
    "camera": "Check the camera's cable and power.",
    "unusable_frames": "Check the ring light, the exposure, and the lens for fog or dirt.",
    "position": "Check the robot's position messages and clock, the markers, and the layout's origins.",
    "plc": "Check the network cable, and that the PLC runs and writes its heartbeat.",
    "reject_run": "Check the heads in the reject bin, the trigger's timing, the light and the recipe.",
    "settings": "Fix the file and save it. Until then the last good settings stay in use.",
    "fading_light": "Clean the ring light and check its supply, then run `leafwatch calibrate exposure`.",
    "fogged_lens": "Clean the lens and its window, and check for condensation.",
    "lost_focus": "Check the focus ring, the camera's distance and the speed, with `leafwatch check --live`.",
    "storage_low": "Free some disk space, or lower storage.keep_days or evidence.quota_mb. Images are dropped first.",
    "storage_failed": (
        "Free some disk space, or check the disk for errors. Events that are not sent before a restart are lost."
    ),
    "damaged_outbox": "Check the disk. Move the damaged file out of state_dir to clear this alert.",
    "events_dropped": "Check the disk and the connection to the broker.",
}
UNSURE_ADVICE = "Look at their images. Check the light and the lens, or calibrate a baseline for this cultivar and age."
OVERDUE_ADVICE = "Check that the robot gets there, and that it knows its position."

_ADVICE_BY_LABEL = {
    "tipburn": "Check the air flow over the hearts, the humidity and the light level before the solution.",
    "calcium": "Check the air flow and the humidity, which carry calcium to young leaves, then the solution's pH.",
    "decayed": "Check for standing water, condensation and root rot, and take the decayed leaves out.",
    "broken": "Check for pests, and for anything that brushes the leaves.",
    "yellow": "Check the solution's EC, pH and nitrogen, the roots, and whether the leaves are just old or shaded.",
    "necrosis": "Check the roots, the solution's EC, pH and temperature, and the spots for mould or bacterial ooze.",
    "wilting": "Check the pump, the flow to these slots, the roots and the temperature.",
}
_ADVICE_BY_KIND = {
    "deficiency": "Check the solution's pH and EC and the dosing, and have it analysed before changing it.",
    "disease": "Look at the plants, and keep them apart from the rest until the cause is known.",
    "defect": "Look at the plants and their images.",
}
# The visible symptom of each suspected deficiency. An alert names it first, because an image does not show the cause.
NUTRIENT_SYMPTOMS = {
    "potassium": "scorched margins on old leaves",
    "calcium": "brown margins on heart leaves",
    "magnesium": "yellowing between the veins of old leaves",
}


def describe_alert_finding(label: str, finding: str) -> str:
    return f"{NUTRIENT_SYMPTOMS[label]} ({finding})" if label in NUTRIENT_SYMPTOMS else finding


def get_advice(label: str, kind: str, overrides: Mapping[str, str]) -> str:
    """Return the advice for `label` from `overrides`, else the built-in advice for `label`, else that for `kind`."""
    return overrides.get(label) or _ADVICE_BY_LABEL.get(label) or _ADVICE_BY_KIND[kind]
