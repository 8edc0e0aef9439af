"""Skips segmentation while a stream shows only background, and no color appears that the background lacks."""

from dataclasses import dataclass

import cv2
import numpy as np

from leafwatch.geometry import Floats, Image
from leafwatch.vision.analyzer import PlantAnalyzer
from leafwatch.vision.types import SegmentationResult

SAMPLE_GRID_SIZE = (176, 132)  # the smallest plant that the segmenter reports covers three samples
BINS_PER_CHANNEL = 16
MIN_NEW_SAMPLES = 3
COUNT_TOLERANCE = 2  # a bin may reach this multiple of its count on the background
COUNT_DECAY = 0.9  # per segmented frame; earlier counts persist, so that a belt's recurring seam is not new
MIN_EMPTY_FRAMES = 3  # the segmenter may miss a plant once
MAX_SKIPPED_FRAMES = 29
# Among algae or soil a plant may add no new color, so such a background is segmented more often.
MAX_SKIPPED_FRAMES_ON_LEAF_COLORS = 2
MIN_LEAF_COLORED_SAMPLES = 40

_RED, _GREEN, _BLUE = np.indices((BINS_PER_CHANNEL,) * 3)
IS_LEAF_COLORED_BIN = np.maximum(_RED, _GREEN) > np.maximum(_BLUE + 1, 1.25 * _BLUE)


@dataclass
class _BackgroundModel:
    analyzer: PlantAnalyzer
    image_shape: tuple[int, ...]
    segmentation: SegmentationResult
    max_counts: Floats  # per histogram bin
    empty_frame_count: int
    remaining_skips: int

    def matches_view(self, view: Image) -> bool:
        new_sample_count = (_compute_histogram(view) - self.max_counts).clip(0).sum()
        return bool(new_sample_count < MIN_NEW_SAMPLES)


class BackgroundGate:
    def __init__(self) -> None:
        self._background: _BackgroundModel | None = None

    def segment_plants(self, analyzer: PlantAnalyzer, image: Image) -> SegmentationResult:
        """Return `analyzer.segment_plants(image)`, or the previous empty result if `image` shows only background."""
        background = self._background
        self._background = None
        if background and (background.analyzer is not analyzer or background.image_shape != image.shape):
            background = None
        view = image[analyzer.get_region(image).slices]
        if background and background.remaining_skips and background.matches_view(view):
            background.remaining_skips -= 1
            self._background = background
            return background.segmentation

        segmentation = analyzer.segment_plants(image)
        if segmentation.plants or segmentation.quality_issue:
            return segmentation
        histogram = _compute_histogram(view)
        max_counts = COUNT_TOLERANCE * _dilate_histogram(histogram)
        empty_frame_count = 1
        if background:
            max_counts = np.maximum(max_counts, COUNT_DECAY * background.max_counts)
            empty_frame_count += background.empty_frame_count
        skip_count = _choose_skip_count(histogram, empty_frame_count)
        self._background = _BackgroundModel(
            analyzer, image.shape, segmentation, max_counts, empty_frame_count, skip_count
        )
        return segmentation


def _choose_skip_count(histogram: Floats, empty_frame_count: int) -> int:
    if empty_frame_count < MIN_EMPTY_FRAMES:
        return 0
    if histogram[IS_LEAF_COLORED_BIN].sum() >= MIN_LEAF_COLORED_SAMPLES:
        return MAX_SKIPPED_FRAMES_ON_LEAF_COLORS
    return MAX_SKIPPED_FRAMES


def _compute_histogram(view: Image) -> Floats:
    samples = cv2.resize(view, SAMPLE_GRID_SIZE, interpolation=cv2.INTER_NEAREST)
    return np.asarray(cv2.calcHist([samples], [0, 1, 2], None, [BINS_PER_CHANNEL] * 3, [0, 256] * 3))


def _dilate_histogram(counts: Floats) -> Floats:
    """Give each bin the maximum of its neighbors, because noise and flicker move colors into adjacent bins."""
    for axis in range(3):
        padded = np.pad(counts.swapaxes(0, axis), ((1, 1), (0, 0), (0, 0)))
        counts = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]]).swapaxes(0, axis)
    return counts
