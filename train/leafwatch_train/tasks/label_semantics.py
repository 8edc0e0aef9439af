"""Infers from a label's name whether it means healthy, a deficiency or a disease."""

import re
from collections.abc import Sequence

from leafwatch.errors import SettingsError, format_suggestion
from leafwatch.model_card import FindingKind

HEALTHY_WORDS = frozenset({"healthy", "normal", "sound", "good", "ok", "fresh", "control"})
GENERIC_NOUNS = ("leaf", "leaves", "plant", "plants", "lettuce")
NEGATIONS = frozenset({"not", "non", "no", "un"})
DEFICIENCY_WORDS = frozenset(
    "nitrogen phosphorus phosphorous potassium calcium magnesium sulfur sulphur iron manganese zinc boron copper "  # noqa: SIM905
    "molybdenum nutrient deficiency deficient tipburn".split()
)
NUTRIENT_SYMBOLS = frozenset({"n", "p", "k", "ca", "mg", "s", "fe", "mn", "zn", "cu", "mo"})


def list_healthy_labels(labels: Sequence[str], requested_label: str | None) -> tuple[str, ...]:
    """Return a detector's labels that are not defects. Datasets often box healthy leaves as `healthy` or `leaf`."""
    requested = (requested_label or "").casefold()
    if requested_label and requested not in map(str.casefold, labels):
        suggestion = format_suggestion(requested_label, labels)
        raise SettingsError(f"--healthy {requested_label} is not one of the labels; {suggestion}")
    return tuple(label for label in labels if _means_healthy(label) or label.casefold() in (*GENERIC_NOUNS, requested))


def select_healthy_label(labels: Sequence[str], requested_label: str | None) -> str:
    """Return a classifier's healthy label. Ambiguity is an error, because a wrong choice would pass affected plants."""
    healthy_labels = list_healthy_labels(labels, requested_label)
    exact_name = (requested_label or "healthy").casefold()
    candidates = [label for label in healthy_labels if label.casefold() == exact_name]
    if not candidates:
        candidates = [label for label in healthy_labels if _means_healthy(label)]
    if len(candidates) != 1:
        raise SettingsError(
            f"cannot infer the healthy label among {', '.join(candidates or labels)}; "
            "name its directory 'healthy', or pass --healthy LABEL"
        )
    return candidates[0]


def infer_finding_kind(label: str) -> FindingKind:
    words = _split_words(label)
    if DEFICIENCY_WORDS.intersection(words) or (words and NUTRIENT_SYMBOLS.issuperset(words)):
        return "deficiency"
    return "disease"


def _means_healthy(label: str) -> bool:
    words = _split_words(label)
    return bool(words) and (HEALTHY_WORDS.issuperset(words) or ("healthy" in words and NEGATIONS.isdisjoint(words)))


def _split_words(label: str) -> list[str]:
    """Return the case-folded words without digits and `GENERIC_NOUNS`: `0_FreshLeaf` gives only `fresh`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label)
    words = re.findall(r"[^\W\d_]+", spaced.casefold())
    return [word for word in words if word not in GENERIC_NOUNS]
