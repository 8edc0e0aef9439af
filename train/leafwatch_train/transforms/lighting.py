"""Color casts and haze. The starter models must tolerate them; a model for one farm needs only `simulate_camera`."""

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Image
from leafwatch_train.transforms.photometric import simulate_camera

COLOR_CAST_PROBABILITY = 0.3
COLOR_CAST_SIGMA = 0.09  # of the logarithm of a channel's gain
HAZE_PROBABILITY = 0.12
MAX_HAZE_OPACITY = 0.3


def randomize_lighting(rng: Generator, image: Image, min_gain: float = 0.5, min_saturation: float = 0.65) -> Image:
    if rng.random() < COLOR_CAST_PROBABILITY:
        channel_gains = np.exp(rng.normal(0, COLOR_CAST_SIGMA, 3) * (0.8, 0.6, 1.5))
        image = cv2.transform(image, np.diag(channel_gains))
    if rng.random() < HAZE_PROBABILITY:
        opacity = rng.uniform(0, MAX_HAZE_OPACITY)
        image = cv2.convertScaleAbs(image, alpha=1 - opacity, beta=220 * opacity)
    return simulate_camera(rng, image, min_gain, min_saturation)
