"""Selects the plants of a farm's images to add to a baseline, and records what the models found on them."""

import logging
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from leafwatch.baselines.sample import BaselineSample
from leafwatch.baselines.store import MAX_BASELINE_PLANTS, MIN_BASELINE_PLANTS, BaselineStore
from leafwatch.errors import InputError
from leafwatch.geometry import Image, Mask
from leafwatch.vision.analyzer import PlantAnalyzer
from leafwatch.vision.baseline import Baseline
from leafwatch.vision.color_cast import ColorCast
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import SegmentationResult

RECOMMENDED_PLANT_COUNT = 20
MIN_AREA_FRACTION = 0.25  # of an image's largest plant; a smaller one is a weed or a neighbor's leaf

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CalibrationReport:
    baseline: Baseline
    added_count: int
    skipped_counts: dict[str, int]  # images and plants that could not be analyzed, by reason
    sources_by_finding: dict[str, list[str]]  # by label, the source of each added plant on which the models found it


class BaselineCalibrator:
    """Writes nothing before `finish`, so a failed calibration leaves the baseline unchanged."""

    def __init__(self, name: str, store: BaselineStore, analyzer: PlantAnalyzer) -> None:
        self.name = name
        self.store = store
        self.analyzer = replace(analyzer, baselines=())
        self._stored_file_names = {path.name for path in store.list_samples(name)}
        self._new_pngs: dict[str, Future[bytes]] = {}  # by file name; encoded while the next plant is analyzed
        self._encoder = ThreadPoolExecutor()
        self._color_casts: list[ColorCast] = []
        self._skipped_counts: Counter[str] = Counter()
        self._sources_by_finding: dict[str, list[str]] = {}

    @property
    def added_count(self) -> int:
        return len(self._new_pngs)

    @property
    def total_count(self) -> int:
        return len(self._stored_file_names) + self.added_count

    @property
    def is_full(self) -> bool:
        return self.total_count >= MAX_BASELINE_PLANTS

    def segment_plants(self, image: Image) -> SegmentationResult:
        """Segment `image`, and accept its color cast from now on if plants are found under it."""
        segmentation = self.analyzer.segment_plants(image, self._color_casts)
        color_cast = segmentation.color_cast
        if color_cast:
            segmentation = self.analyzer.segment_plants(image, [color_cast])
            if segmentation.plants:
                self._color_casts.append(color_cast)
        if segmentation.quality_issue:
            self._skipped_counts[segmentation.quality_issue] += 1
        return segmentation

    def add_image(self, image: Image, source: str, excluded_mask: Mask | None = None) -> None:
        """Add the large plants of a still image. A truncated plant is added only if it is the largest."""
        segmentation = self.segment_plants(image)
        plants = segmentation.plants
        if not plants and not segmentation.quality_issue:
            self._skipped_counts["no_plant"] += 1
        large_plants = [plant for plant in plants if plant.area_px >= MIN_AREA_FRACTION * plants[0].area_px]
        selected_plants = [plant for plant in large_plants if not plant.is_truncated or plant is plants[0]]
        for result in self.analyzer.analyze_plants(image, selected_plants):
            self.add_plant(image, result, source, excluded_mask)

    def add_plant(self, image: Image, result: PlantResult, source: str, excluded_mask: Mask | None = None) -> None:
        if result.quality_issue:
            self._skipped_counts[result.quality_issue] += 1
            return
        sample = BaselineSample.from_image(image, result.plant, source, excluded_mask)
        file_name = sample.file_name
        if file_name in self._stored_file_names or file_name in self._new_pngs or self.is_full:
            return
        self._new_pngs[file_name] = self._encoder.submit(sample.to_png)
        if excluded_mask is None:
            for label in result.finding_labels:
                self._sources_by_finding.setdefault(label, []).append(source)

    def finish(self) -> CalibrationReport:
        """Store the new samples and measure the baseline. Raises `InputError` if there are too few."""
        if self.total_count < MIN_BASELINE_PLANTS:
            message = (
                f"found {self.total_count} different plants, and a baseline needs {MIN_BASELINE_PLANTS}; "
                "nothing was saved"
            )
            if self._skipped_counts:
                counts = [f"{reason.replace('_', ' ')} {count}" for reason, count in self._skipped_counts.items()]
                message += f" (skipped: {', '.join(counts)})"
            raise InputError(message)
        if self.total_count < RECOMMENDED_PLANT_COUNT:
            log.warning(
                "baseline '%s' has %d plants; with fewer than %d, more healthy plants will be unsure, so add more",
                *(self.name, self.total_count, RECOMMENDED_PLANT_COUNT),
            )
        if self.is_full:
            log.warning("a baseline holds at most %d plants; any others were skipped", MAX_BASELINE_PLANTS)
        self.store.add_samples(self.name, {file_name: png.result() for file_name, png in self._new_pngs.items()})
        baseline = self.store.load_baseline(self.name, self.analyzer)
        return CalibrationReport(baseline, self.added_count, dict(self._skipped_counts), self._sources_by_finding)
