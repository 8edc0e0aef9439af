"""The two stages that every command shares: segment the plants in a frame, then analyze some or all of them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from leafwatch.errors import InputError
from leafwatch.geometry import Box, Image
from leafwatch.inference.model import Model
from leafwatch.inference.model_set import ModelSet, load_models
from leafwatch.model_card import ClassifyCard, DetectCard, Task
from leafwatch.settings.schema import MIN_ROI_SIDE_PX, QualitySettings, Settings
from leafwatch.vision.baseline import Baseline
from leafwatch.vision.classify import blend_novelty, classify_crops, create_classifier_input
from leafwatch.vision.color_cast import ColorCast, estimate_color_cast, match_calibrated_cast
from leafwatch.vision.detect import compute_detector_scale, find_defects
from leafwatch.vision.findings import evaluate_prediction
from leafwatch.vision.plant_crop import PlantCrop, measure_traits
from leafwatch.vision.prediction import RawPrediction
from leafwatch.vision.quality import check_empty_frame_quality, check_frame_quality, check_plant_quality
from leafwatch.vision.result import PlantResult
from leafwatch.vision.segment import create_segmenter_input, find_plants
from leafwatch.vision.types import Plant, Provenance, SegmentationResult

DEFAULT_MIN_PLANT_PX = 64  # without a classifier, whose card has this limit


@dataclass(frozen=True)
class PlantAnalyzer:
    models: ModelSet
    quality_settings: QualitySettings
    roi: Box | None = None
    mm_per_px: float | None = None
    baselines: tuple[Baseline, ...] = ()
    provenance: Provenance = field(default_factory=dict)
    time_stage: Callable[[str], AbstractContextManager[object]] = nullcontext  # `bench` passes a timer

    @classmethod
    def from_settings(
        cls, settings: Settings, models: Path | ModelSet | None = None, threads: int | None = None
    ) -> PlantAnalyzer:
        """Create an analyzer without baselines. `models` and `threads` override the settings."""
        if not isinstance(models, ModelSet):
            model_settings = settings.models
            is_enabled: dict[Task, bool] = {
                "segment": model_settings.segment == "learned",
                "classify": model_settings.classify,
                "detect": model_settings.detect,
            }
            models = load_models(
                models or model_settings.dir,
                [task for task in is_enabled if not is_enabled[task]],
                threads or model_settings.threads,
                model_settings.provider,
            )
        return cls(models, settings.quality, Box(*settings.roi) if settings.roi else None, settings.mm_per_px)

    def get_region(self, image: Image) -> Box:
        """Return the part of `image` to inspect. Raises `InputError` if `roi` leaves too little of it."""
        frame = Box.from_image(image)
        if not self.roi:
            return frame
        region = self.roi.intersect(frame)
        if region.short_side < MIN_ROI_SIDE_PX:
            raise InputError(f"the roi {list(self.roi)} lies outside this {frame.width}x{frame.height} image")
        return region

    def segment_plants(self, image: Image, extra_color_casts: Sequence[ColorCast] = ()) -> SegmentationResult:
        """`extra_color_casts` are accepted and corrected like those of the baselines."""
        region = self.get_region(image)
        if region.short_side < MIN_ROI_SIDE_PX:
            return SegmentationResult(region, "too_small", ())
        view = image[region.slices]
        with self.time_stage("quality"):
            thumbnail = create_segmenter_input(view, self.models.segment.card.long_side_px)
            estimated_cast = estimate_color_cast(thumbnail)
            calibrated_cast = None
            if estimated_cast:
                baseline_casts = [cast for baseline in self.baselines for cast in baseline.color_casts]
                calibrated_cast = match_calibrated_cast(estimated_cast, [*extra_color_casts, *baseline_casts])
            quality_issue = check_frame_quality(view, thumbnail, self.quality_settings, estimated_cast, calibrated_cast)
        if quality_issue:
            return SegmentationResult(region, quality_issue, (), estimated_cast)
        with self.time_stage("segment"):
            segmenter_input = calibrated_cast.correct_image(thumbnail) if calibrated_cast else thumbnail
            plants = find_plants(self.models.segment, segmenter_input, region)
        if not plants:
            return SegmentationResult(region, check_empty_frame_quality(thumbnail), ())
        if calibrated_cast:
            plants = tuple(replace(plant, color_cast=calibrated_cast) for plant in plants)
        return SegmentationResult(region, None, plants)

    def analyze_plants(self, image: Image, plants: Sequence[Plant]) -> list[PlantResult]:
        predictions = self.run_models(image, plants)
        detector = self.models.detect
        detector_scale = compute_detector_scale(image, detector.card.max_pixels) if detector else 1
        results = []
        with self.time_stage("compare"):
            for prediction in predictions:
                traits = measure_traits(prediction.plant, prediction.crop, self.mm_per_px)
                result = evaluate_prediction(prediction, traits, detector_scale, self.models, self.baselines)
                results.append(replace(result, provenance=self.provenance))
        return results

    def run_models(self, image: Image, plants: Sequence[Plant]) -> list[RawPrediction]:
        """Run the classifier and the detector on each of `plants` that has no quality issue."""
        with self.time_stage("classify"):
            if plants and plants[0].color_cast:
                image = plants[0].color_cast.correct_image(image)
            predictions = [self._create_prediction(image, plant) for plant in plants]
            usable = [prediction for prediction in predictions if not prediction.quality_issue]
            if self.models.classify:
                self._run_classifier(self.models.classify, image, usable)
        if self.models.detect and usable:
            with self.time_stage("detect"):
                self._run_detector(self.models.detect, image, predictions)
        return predictions

    def _create_prediction(self, image: Image, plant: Plant) -> RawPrediction:
        min_side_px = self.models.classify.card.least_plant_px if self.models.classify else DEFAULT_MIN_PLANT_PX
        crop = PlantCrop.from_image(image, plant)
        if plant.box.short_side < min_side_px:
            return RawPrediction(plant, crop, "too_small")
        return RawPrediction(plant, crop, check_plant_quality(crop.image, crop.mask, self.quality_settings))

    def _run_classifier(self, model: Model[ClassifyCard], image: Image, predictions: Sequence[RawPrediction]) -> None:
        crops = [
            create_classifier_input(model.card, image, prediction.plant, prediction.crop) for prediction in predictions
        ]
        for prediction, output in zip(predictions, classify_crops(model, crops), strict=True):
            prediction.classifier_output = output

    def _run_detector(self, model: Model[DetectCard], image: Image, predictions: Sequence[RawPrediction]) -> None:
        card = model.card
        classifier = self.models.classify
        plants = [prediction.plant for prediction in predictions]
        indices = [index for index, prediction in enumerate(predictions) if not prediction.quality_issue]
        outputs = find_defects(model, image, plants, indices, min(card.faint_share, card.doubt_share))
        for index, output in zip(indices, outputs, strict=True):
            prediction = predictions[index]
            prediction.defects = [defect for defect in output.defects if defect.label not in card.healthy_labels]
            if classifier and prediction.classifier_output and output.novelty is not None:
                prediction.classifier_output = blend_novelty(
                    classifier.card, prediction.classifier_output, output.novelty
                )
