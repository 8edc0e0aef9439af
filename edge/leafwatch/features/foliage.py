"""The threshold of "Lettuce Plant Trace-Element-Deficiency Symptom Identification via Machine Vision Methods".

It requires a background that is bright in the blue channel, in which leaves are dark. Unlike in the paper, the mean
color decides which side of the threshold is plant, so an empty belt has no foreground and a closed canopy is all
foreground.
"""

from typing import NamedTuple

import cv2
import numpy as np

from leafwatch.geometry import Floats, Image, Mask

GAMMA_LOOKUP_TABLE = np.rint(255 * np.linspace(0, 1, 256) ** 0.6).astype(np.uint8)
MEDIAN_KERNEL_PX = 5
MIN_FOLIAGE_SCORE = 0.08


class _Partition(NamedTuple):
    mask: Mask
    foliage_score: float  # how far blue is below red or green in the mean color, relative to its brightness


def _partition_by_blue(image: Image) -> list[_Partition]:
    """Return the pixels below and above Otsu's threshold of the blue channel."""
    blue_channel = cv2.LUT(cv2.medianBlur(cv2.extractChannel(image, 2), MEDIAN_KERNEL_PX), GAMMA_LOOKUP_TABLE)
    _, bright_mask = cv2.threshold(blue_channel, 0, 1, cv2.THRESH_OTSU)
    partitions = []
    for mask in (1 - bright_mask, bright_mask):
        red, green, blue, _ = cv2.mean(image, mask)
        partitions.append(_Partition(mask, (max(red, green) - blue) / (red + green + blue + 30)))
    return partitions


def segment_foreground(image: Image) -> Mask:
    """Return a non-empty mask of 0 and 1 for an image that is known to contain a plant."""
    mask = max(_partition_by_blue(image), key=lambda partition: partition.foliage_score).mask
    return mask if mask.any() else np.ones_like(mask)


class ThresholdSession:
    """Replaces a segmenter's inference session. Its core map is empty, so touching plants are not separated."""

    def run(self, _output_names: None, inputs: dict[str, Image]) -> list[Floats]:
        images = inputs["image"]
        outputs = np.zeros((len(images), 2, *images.shape[1:3]), np.float32)
        for output, image in zip(outputs, images, strict=True):
            partitions = _partition_by_blue(image)
            output[0] = sum(mask for mask, foliage_score in partitions if foliage_score >= MIN_FOLIAGE_SCORE)
        return [outputs]
