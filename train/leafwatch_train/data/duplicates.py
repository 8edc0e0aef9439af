"""Finds images that are not independent of each other: near-duplicates and bursts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from PIL import ExifTags
from scipy.spatial import KDTree

from leafwatch.geometry import Floats, Image
from leafwatch.image_io import open_image
from leafwatch_train.data.input_errors import attribute_errors

THUMBNAIL_SIDE_PX = 32
COARSE_SIDE_PX = 4
MAX_COARSE_DISTANCE = 0.35
CANDIDATE_COUNT = 6
MIN_DETAIL_SIMILARITY = 0.85
MAX_BURST_GAP_S = 10
TIMESTAMP_PATTERN = re.compile(r"(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_T ]?(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)")
ROBOFLOW_SUFFIX_PATTERN = re.compile(r"\.rf\.[0-9a-z]{16,}$", re.IGNORECASE)

IndexPair = tuple[int, int]


@dataclass(frozen=True)
class Fingerprint:
    thumbnail: Image  # grayscale
    capture_time_s: float | None

    @classmethod
    def from_file(cls, image_path: Path) -> Fingerprint:
        with attribute_errors(image_path), open_image(image_path) as image:
            exif_time = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
            image.draft("L", (4 * THUMBNAIL_SIDE_PX, 4 * THUMBNAIL_SIDE_PX))  # a JPEG then decodes at a reduced size
            size = (THUMBNAIL_SIDE_PX, THUMBNAIL_SIDE_PX)
            levels = np.asarray(image.convert("F").resize(size, PIL.Image.Resampling.BILINEAR))
        thumbnail = cv2.convertScaleAbs(levels, alpha=255 / max(1, levels.max()))
        return cls(thumbnail, _parse_timestamp_s(str(exif_time).replace(":", ""), image_path.stem))


def find_near_duplicates(image_paths: Sequence[Path], fingerprints: Sequence[Fingerprint]) -> list[IndexPair]:
    """Find copies, also if resized, recompressed, brightened, mirrored or rotated by multiples of 90 degrees."""
    thumbnails = [fingerprint.thumbnail for fingerprint in fingerprints]
    tree = KDTree([_compute_coarse_descriptor(thumbnail) for thumbnail in thumbnails])
    pairs = set(_find_roboflow_copies(image_paths))
    for index, thumbnail in enumerate(thumbnails):
        views = [np.rot90(view, quarter_turns) for view in (thumbnail, thumbnail.T) for quarter_turns in range(4)]
        descriptors = [_compute_coarse_descriptor(view) for view in views]
        _, neighbors = tree.query(descriptors, CANDIDATE_COUNT, distance_upper_bound=MAX_COARSE_DISTANCE)
        for view, candidates in zip(views, np.asarray(neighbors).tolist(), strict=True):
            for candidate in candidates:
                if candidate in (index, len(thumbnails)):  # the tree pads its result with the second value
                    continue
                similarity = _compute_detail_descriptor(view) @ _compute_detail_descriptor(thumbnails[candidate])
                if similarity >= MIN_DETAIL_SIMILARITY:
                    pairs.add((min(index, candidate), max(index, candidate)))
    return sorted(pairs)


def find_bursts(fingerprints: Sequence[Fingerprint]) -> list[IndexPair]:
    """Return the consecutive captures that are at most `MAX_BURST_GAP_S` apart, shortest gap first."""
    captures = sorted(
        (fingerprint.capture_time_s, index)
        for index, fingerprint in enumerate(fingerprints)
        if fingerprint.capture_time_s is not None
    )
    gaps = sorted((end_s - start_s, first, second) for (start_s, first), (end_s, second) in pairwise(captures))
    return [(first, second) for gap_s, first, second in gaps if gap_s <= MAX_BURST_GAP_S]


def _find_roboflow_copies(image_paths: Sequence[Path]) -> list[IndexPair]:
    """Roboflow names an augmented copy by appending a hash to its source's name."""
    indices_by_source = defaultdict(list)
    for index, image_path in enumerate(image_paths):
        if ROBOFLOW_SUFFIX_PATTERN.search(image_path.stem):
            indices_by_source[ROBOFLOW_SUFFIX_PATTERN.sub("", image_path.stem)].append(index)
    return [pair for indices in indices_by_source.values() for pair in pairwise(indices)]


def _compute_coarse_descriptor(thumbnail: Image) -> Floats:
    size = (COARSE_SIDE_PX, COARSE_SIDE_PX)
    return _normalize_descriptor(cv2.resize(thumbnail.astype(np.float32), size, interpolation=cv2.INTER_AREA))


def _compute_detail_descriptor(thumbnail: Image) -> Floats:
    """A high-pass filter. It is soft-clipped, so that the edge of a tray that is in every image has little weight."""
    levels = thumbnail.astype(np.float32)
    high_pass = levels - cv2.GaussianBlur(levels, (0, 0), 1)
    return _normalize_descriptor(np.tanh(high_pass / 4))


def _normalize_descriptor(values: Floats) -> Floats:
    """Flatten `values` to a vector with mean 0 and length 1."""
    centered = values.ravel() - values.mean()
    normalized: Floats = centered / (np.linalg.norm(centered) + 1e-6)
    return normalized


def _parse_timestamp_s(*texts: str) -> float | None:
    """Parse the first of `texts` that contains a valid time. It is read as UTC, since only differences are used."""
    for text in texts:
        match = TIMESTAMP_PATTERN.search(text)
        if match:
            with suppress(ValueError):
                year, month, day, hour, minute, second = map(int, match.groups())
                return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return None
