"""The acceptance test: grades images of known grade with the station's `Grader`, and computes error rates."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import cv2

from leafwatch.baselines.sample import BaselineSample
from leafwatch.errors import InputError, SettingsError, format_suggestion
from leafwatch.geometry import Box, Image
from leafwatch.image_io import list_images
from leafwatch.settings.line import REJECT_GRADE, Grade
from leafwatch.sorting.grader import Grader
from leafwatch.sorting.grading import GradeOutcome

ANY_PASSING_GRADE = "pass"
CONFIDENCE_LEVEL = 0.95
# OpenCV flip code and gain. They simulate presenting the head again in another orientation, under drifted light.
REPEAT_AUGMENTATIONS = ((-1, 0.9), (1, 1.1))


@dataclass(frozen=True)
class LabeledImage:
    path: Path
    grade: str
    passes: bool


@dataclass(frozen=True)
class Trial:
    expected: LabeledImage
    outcome: GradeOutcome
    is_repeatable: bool
    durations_ms: Sequence[float]
    sample_names: frozenset[str]  # the file names that its heads would have in a baseline
    unchecked_labels: frozenset[str]


@dataclass(frozen=True)
class Rate:
    count: int
    total: int

    @property
    def fraction(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """The Wilson score interval, which remains valid when `count` is 0."""
        if not self.total:
            return 0.0, 1.0
        z = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)
        center = self.count + z**2 / 2
        half_width = z * math.sqrt(self.count * (self.total - self.count) / self.total + z**2 / 4)
        denominator = self.total + z**2
        return max(0.0, (center - half_width) / denominator), min(1.0, (center + half_width) / denominator)


def list_labeled_images(directory: Path, grades: Sequence[Grade], unsure_grade: str | None) -> list[LabeledImage]:
    """Label each image with the grade that its top-level subdirectory of `directory` is named after."""
    passes_by_grade = {ANY_PASSING_GRADE: True, REJECT_GRADE: False}
    passes_by_grade |= {grade.name: grade.passes for grade in grades}
    if unsure_grade:
        passes_by_grade[unsure_grade] = False
    grade_names = {name.casefold(): name for name in passes_by_grade}
    images = []
    for path in list_images(directory):
        parts = path.relative_to(directory).parts
        if len(parts) == 1:
            choices = ", ".join(grade_names.values())
            raise SettingsError(f"{path}: each image must be in a subdirectory named after its grade: {choices}")
        grade_name = grade_names.get(parts[0].strip().casefold())
        if not grade_name:
            suggestion = format_suggestion(parts[0], grade_names.values())
            raise SettingsError(f"{directory / parts[0]}: no grade has this name; {suggestion}")
        images.append(LabeledImage(path, grade_name, passes_by_grade[grade_name]))
    if not images:
        raise InputError(f"{directory}: the directory contains no JPEG, PNG, TIFF or BMP images")
    return images


def run_trial(grader: Grader, recipe: int, image: Image, expected: LabeledImage) -> Trial:
    """Only the unmodified `image` counts toward the error rates. Its augmented copies measure repeatability."""
    results = []
    durations_ms = []
    for presentation in _generate_presentations(image, grader.analyzers[recipe].roi):
        start_s = time.perf_counter()
        results.append(grader.grade_image(presentation, recipe))
        durations_ms.append(1000 * (time.perf_counter() - start_s))
    original = results[0]
    passed_heads = original.heads if original.outcome.passes else ()
    return Trial(
        expected=expected,
        outcome=original.outcome,
        is_repeatable=len({result.outcome.grade for result in results}) == 1,
        durations_ms=durations_ms,
        sample_names=frozenset(BaselineSample.from_image(image, head.plant, "").file_name for head in original.heads),
        unchecked_labels=frozenset(label for head in passed_heads for label in head.not_checked),
    )


def compute_rates(trials: Sequence[Trial]) -> dict[str, Rate]:
    expected_passes = [trial for trial in trials if trial.expected.passes]
    expected_rejects = [trial for trial in trials if not trial.expected.passes]
    return {
        "false_rejects": Rate(sum(not trial.outcome.passes for trial in expected_passes), len(expected_passes)),
        "escapes": Rate(sum(trial.outcome.passes for trial in expected_rejects), len(expected_rejects)),
        "unsure": Rate(sum(trial.outcome.cause in ("unsure", "unusable_frame") for trial in trials), len(trials)),
        "repeatability": Rate(sum(trial.is_repeatable for trial in trials), len(trials)),
    }


def _generate_presentations(image: Image, roi: Box | None) -> Iterator[Image]:
    yield image
    bounds = Box.from_image(image)
    region = roi.intersect(bounds) if roi else bounds
    for flip_code, gain in REPEAT_AUGMENTATIONS:
        augmented = image.copy()
        augmented[region.slices] = cv2.convertScaleAbs(cv2.flip(image[region.slices], flip_code), alpha=gain)
        yield augmented
