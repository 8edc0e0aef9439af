"""The codes that results, events and PLC registers share. Free of imports, so that parsing an event needs no OpenCV."""

from collections.abc import Sequence
from typing import Literal

Verdict = Literal["healthy", "affected", "unsure"]
SceneVerdict = Literal[Verdict, "empty"]
QualityIssue = Literal["dark", "overexposed", "blurred", "no_colour", "colour_cast", "too_small"]
UncertaintyReason = Literal["unfamiliar", "unlike_baseline", "abnormal_tissue", "ambiguous"]
Reason = Literal[QualityIssue, UncertaintyReason]  # why a verdict is `unsure`
Drift = Literal["fading_light", "fogged_lens", "lost_focus"]
# Why a head is rejected. A PLC reads the position in this list, from 1, so append new causes at the end.
Cause = Literal[
    "finding",
    "size",
    "unsure",
    "no_head",
    "several_heads",
    "cut",
    "unusable_frame",
    "no_picture",
    "late",
    "not_ready",
    "overrun",
    "unknown_recipe",
    "unannounced",
]

VERDICTS_WORST_FIRST: tuple[Verdict, ...] = ("affected", "unsure", "healthy")


def select_worst_verdict(verdicts: Sequence[Verdict]) -> SceneVerdict:
    return next((verdict for verdict in VERDICTS_WORST_FIRST if verdict in verdicts), "empty")


def describe_finding(label: str, kind: str, tested_on_real: bool) -> str:
    """Return text such as `tipburn` or `suspected calcium deficiency`."""
    description = label if kind == "defect" else f"{label} {kind}"
    return description if tested_on_real else f"suspected {description}"
