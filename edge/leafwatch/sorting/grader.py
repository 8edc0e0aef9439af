"""Grades one image with a recipe. The station and `leafwatch accept` share it."""

from collections.abc import Sequence
from dataclasses import dataclass

from leafwatch.codes import QualityIssue, SceneVerdict, select_worst_verdict
from leafwatch.geometry import Image
from leafwatch.inspector import Inspector
from leafwatch.settings.line import ANY_LABEL, Grade, LineSettings, Recipe
from leafwatch.sorting.grading import GradeOutcome, grade_heads, select_heads
from leafwatch.vision.result import PlantResult


@dataclass(frozen=True)
class GradingResult:
    outcome: GradeOutcome
    heads: Sequence[PlantResult] = ()
    quality_issue: QualityIssue | None = None

    @property
    def verdict(self) -> SceneVerdict:
        if self.quality_issue:
            return "unsure"
        return select_worst_verdict([head.verdict for head in self.heads])


class Grader:
    def __init__(self, inspector: Inspector, settings: LineSettings) -> None:
        """Raises `SettingsError` if a recipe names an unknown baseline, or a grade an unknown label."""
        self._settings = settings
        self.recipes = {0: Recipe()} | settings.recipes
        self.analyzers = {
            number: inspector.create_analyzer(recipe.baseline) if recipe.baseline else inspector.analyzer
            for number, recipe in self.recipes.items()
        }
        models = inspector.analyzer.models
        for grade in settings.list_all_grades():
            models.validate_labels(grade.allow, f"grade '{grade.name}' allows", extra_labels=[ANY_LABEL])

    def get_grades(self, recipe: int) -> Sequence[Grade]:
        return self.recipes[recipe].grades or self._settings.grades

    def grade_image(self, image: Image, recipe: int = 0) -> GradingResult:
        analyzer = self.analyzers.get(recipe)
        if not analyzer:  # a reload removed the recipe after the head was announced
            return GradingResult(GradeOutcome("unknown_recipe"))
        segmentation = analyzer.segment_plants(image)
        if segmentation.quality_issue:
            return GradingResult(GradeOutcome("unusable_frame"), quality_issue=segmentation.quality_issue)
        heads = analyzer.analyze_plants(image, select_heads(segmentation.plants, segmentation.region))
        outcome = grade_heads(heads, segmentation.region, self.get_grades(recipe), self._settings.unsure_grade)
        return GradingResult(outcome, heads)
