"""The Python API for still images."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from leafwatch.baselines.calibrator import BaselineCalibrator, CalibrationReport
from leafwatch.baselines.store import BaselineStore
from leafwatch.codes import QualityIssue, SceneVerdict, select_worst_verdict
from leafwatch.errors import InputError
from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.image_io import check_pixel_count, read_photo
from leafwatch.inference.model_set import ModelSet
from leafwatch.settings.loader import load_light_profile, load_settings
from leafwatch.settings.profiles import LightProfile
from leafwatch.settings.schema import Settings
from leafwatch.vision.analyzer import PlantAnalyzer
from leafwatch.vision.baseline import Baseline
from leafwatch.vision.correction import ImageCorrection
from leafwatch.vision.result import PlantResult
from leafwatch.vision.segment import paint_instances

ImageInput = Image | str | Path


@dataclass(frozen=True)
class Quality:
    reason: QualityIssue | None

    @property
    def ok(self) -> bool:
        return self.reason is None


@dataclass(frozen=True)
class Result:
    width: int
    height: int
    quality: Quality
    plants: Sequence[PlantResult]

    @property
    def verdict(self) -> SceneVerdict:
        """The worst verdict among the plants. An unusable image is `unsure`, never `empty`."""
        return select_worst_verdict([plant.verdict for plant in self.plants]) if self.quality.ok else "unsure"

    def mask(self) -> Mask:
        """Return an instance map of the image's size: 0 for background and n for `plants[n - 1]`."""
        return paint_instances([result.plant for result in self.plants], Box(0, 0, self.width, self.height))

    def heat(self) -> Floats:
        """Return an anomaly map of the image's size: each pixel's deviation from healthy tissue. 1 is the limit."""
        anomaly_map = np.zeros((self.height, self.width), np.float32)
        for result in self.plants:
            if result.anomaly_map is not None:
                window = anomaly_map[result.box.slices]
                np.maximum(window, cv2.resize(result.anomaly_map, (result.box.width, result.box.height)), out=window)
        return anomaly_map

    def to_dict(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "height": self.height,
            "quality": {"ok": self.quality.ok, "reason": self.quality.reason},
            "verdict": self.verdict,
            "plants": [plant.to_dict() for plant in self.plants],
        }


class Inspector:
    """Keeps no state between images, so threads may share one."""

    def __init__(
        self,
        config: str | Path | Settings | None = None,
        models: str | Path | ModelSet | None = None,
        threads: int | None = None,
        *,
        light: LightProfile | None = None,
        baselines: Mapping[str, Baseline] | None = None,
    ) -> None:
        """`config` is a settings file, which the others override. `models` is a directory; `threads` is per network."""
        settings = config if isinstance(config, Settings) else load_settings(config)
        if isinstance(models, str):
            models = Path(models) if models else None
        self._store = BaselineStore(settings.calibration_dir)
        self._default_baseline = settings.baseline
        self.correction = ImageCorrection(light or load_light_profile(settings))
        self.analyzer = PlantAnalyzer.from_settings(settings, models, threads)
        if baselines is None:
            baselines = {name: self._store.load_baseline(name, self.analyzer) for name in self._store.list_names()}
        self._baselines = dict(baselines)
        self.analyzer = self.create_analyzer(self._default_baseline)

    @property
    def baselines(self) -> Mapping[str, Baseline]:
        return self._baselines

    def create_analyzer(self, baseline: str | None) -> PlantAnalyzer:
        """Return an analyzer that compares each plant with `baseline`, or with the nearest baseline if it is None."""
        if not baseline:
            return replace(self.analyzer, baselines=tuple(self._baselines.values()))
        if baseline not in self._baselines:
            self._store.require_baseline(baseline)
            self._baselines[baseline] = self._store.load_baseline(baseline, self.analyzer)
        return replace(self.analyzer, baselines=(self._baselines[baseline],))

    def inspect(self, picture: ImageInput, baseline: str | None = None) -> Result:
        """Inspect an image file, or an RGB array of height x width x 3 bytes. Raises `InputError` for anything else."""
        return self.inspect_corrected(self.correction(_load_image(picture)), baseline)

    def inspect_corrected(self, image: Image, baseline: str | None = None) -> Result:
        """Inspect an image to which `correction` has already been applied."""
        analyzer = self.create_analyzer(baseline) if baseline else self.analyzer
        segmentation = analyzer.segment_plants(image)
        plants = tuple(analyzer.analyze_plants(image, segmentation.plants))
        return Result(image.shape[1], image.shape[0], Quality(segmentation.quality_issue), plants)

    def learn_healthy(
        self, name: str, pictures: Iterable[ImageInput], leave_out: Iterable[Mask] | None = None
    ) -> CalibrationReport:
        """Add the plants in `pictures` to the baseline `name` in `calibration_dir`, and use it from now on.

        `leave_out` has one mask per image, which is nonzero on tissue that must not count as healthy.
        """
        if isinstance(pictures, str | Path) or (isinstance(pictures, np.ndarray) and pictures.ndim < 4):
            raise InputError("expected a list of images, such as sorted(Path(directory).glob('*.jpg'))")
        calibrator = BaselineCalibrator(name, self._store, self.analyzer)
        excluded_masks = iter(() if leave_out is None else leave_out)
        for number, image_input in enumerate(pictures, start=1):
            source = str(image_input) if isinstance(image_input, str | Path) else f"image {number}"
            try:
                image = self.correction(_load_image(image_input))
                excluded_mask = next(excluded_masks, None)
                mask_shape = getattr(excluded_mask, "shape", None)
                if leave_out is not None and mask_shape != image.shape[:2]:
                    raise InputError(f"expected a mask array of shape {image.shape[:2]}, got {mask_shape}")
                calibrator.add_image(image, source, excluded_mask)
            except InputError as error:
                raise InputError(f"{source}: {error}") from error
            if calibrator.is_full:
                break
        report = calibrator.finish()
        self._baselines[name] = report.baseline
        self.analyzer = self.create_analyzer(self._default_baseline)
        return report


def _load_image(image: ImageInput) -> Image:
    if isinstance(image, str | Path):
        return read_photo(image)
    expected = "expected an RGB array of height x width x 3 with dtype uint8"
    if not isinstance(image, np.ndarray):
        raise InputError(f"{expected}, or a path; got {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise InputError(f"{expected}; got shape {image.shape} with dtype {image.dtype}")
    check_pixel_count(width=image.shape[1], height=image.shape[0])
    return np.ascontiguousarray(image)
