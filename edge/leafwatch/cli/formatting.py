"""Formats results as human-readable lines."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from leafwatch.codes import describe_finding


def format_plant(plant: Mapping[str, Any]) -> str:
    """Format a plant object of `inspect --json`, or a plant event."""
    details = []
    if plant["reason"]:
        details.append(plant["reason"].replace("_", " "))
    diagnosis = plant["diagnosis"]
    if diagnosis:
        details.append(f"{_format_finding(diagnosis)} ({diagnosis['score']:.2f})")
    for description, count in Counter(map(_format_finding, plant["defects"])).items():
        details.append(f"{description} x{count}" if count > 1 else description)
    if plant["verdict"] == "healthy" and plant.get("not_checked"):
        details.append(f"not checked for {', '.join(plant['not_checked'])}")
    return f"{plant['verdict']:8}  {', '.join(details)}".rstrip()


def _format_finding(finding: Mapping[str, Any]) -> str:
    return describe_finding(finding["label"], finding.get("kind", "defect"), finding["tested_on_real"])
