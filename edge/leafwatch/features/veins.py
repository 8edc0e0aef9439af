"""As in "Mango Leaf Disease Recognition and Classification Using Novel Segmentation and Vein Pattern Technique"."""

import cv2
import numpy as np

from leafwatch.geometry import Floats, Image, Mask

MEAN_KERNEL_SIZE = (9, 9)
CLAHE_CLIP_LIMIT = 2.56  # 1% of a tile's pixels per level
CLAHE_GRID_SIZE = (8, 8)
MAX_ITERATIONS = 100


def segment_veins(image: Image) -> Mask:
    """Return 1 where a thin line or spot is brighter than its surroundings. The paper shows the inverse mask."""
    gray = cv2.createCLAHE(CLAHE_CLIP_LIMIT, CLAHE_GRID_SIZE).apply(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    difference = cv2.subtract(gray, cv2.blur(gray, MEAN_KERNEL_SIZE))
    _, vein_mask = cv2.threshold(difference, compute_isodata_threshold(difference), 1, cv2.THRESH_BINARY)
    return np.asarray(vein_mask)


def compute_isodata_threshold(gray: Image) -> int:
    """Move the threshold to the midpoint of the means below and above it, until it converges."""
    counts = cv2.calcHist([gray], [0], None, [256], [0, 256]).ravel().astype(float)
    cumulative_counts = counts.cumsum()
    cumulative_sums = (counts * np.arange(256)).cumsum()
    threshold = int(cumulative_sums[-1] / cumulative_counts[-1])
    for _ in range(MAX_ITERATIONS):
        count_above = cumulative_counts[-1] - cumulative_counts[threshold]
        if count_above == 0:
            break
        mean_below = cumulative_sums[threshold] / cumulative_counts[threshold]
        mean_above = (cumulative_sums[-1] - cumulative_sums[threshold]) / count_above
        midpoint = int((mean_below + mean_above) / 2)
        if midpoint == threshold:
            break
        threshold = midpoint
    return threshold


def compute_shape_features(vein_mask: Mask) -> Floats:
    """Return the sizes and mean extent of the connected components, and the first four Hu moments.

    The paper does not specify its shape features.
    """
    _, _, stats, _ = cv2.connectedComponentsWithStats(vein_mask)
    widths, heights, areas = stats[1:, 2:].T if len(stats) > 1 else np.ones((3, 1))
    sizes = [areas.sum(), len(areas), areas.max(), np.median(areas), np.hypot(widths, heights).mean()]
    mean_extent = (areas / (widths * heights)).mean()
    hu_moments = cv2.HuMoments(cv2.moments(vein_mask, binaryImage=True)).ravel()[:4]
    return np.concatenate([np.log1p(sizes), [mean_extent], np.log(np.abs(hu_moments) + 1e-9)])
