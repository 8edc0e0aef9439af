import numpy as np
import pytest

from leafwatch.geometry import Box
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.sample import BoxedImage
from leafwatch_train.transforms.geometric import create_mosaic, resize_square, tile_images

GRAY_LEVELS = (50, 100, 150, 200)


def create_square_images(rng):
    """Return one image for each gray level, with a square of that level whose label is the level."""
    images = []
    for level in GRAY_LEVELS:
        box = Box(0, 0, 50, 50).translate(*rng.integers(50, size=2).tolist())
        image = np.zeros((100, 100, 3), np.uint8)
        image[box.slices] = level
        images.append(BoxedImage(image, (LabeledBox(str(level), box),)))
    return images


@pytest.mark.parametrize("seed", range(5))
def test_resized_and_tiled_boxes_match_their_pixels(seed):
    tiled = tile_images([resize_square(image, 50) for image in create_square_images(np.random.default_rng(seed))])
    assert tiled.image.shape == (100, 100, 3)
    assert len(tiled.labeled_boxes) == 4
    for labeled in tiled.labeled_boxes:
        assert (tiled.image[labeled.box.pad(-1).slices] == int(labeled.label)).all()
        assert labeled.box.width == pytest.approx(25, abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_mosaic_boxes_match_their_pixels(seed):
    rng = np.random.default_rng(seed)
    mosaic = create_mosaic(rng, create_square_images(rng))
    masks = {level: mosaic.image[..., 0] == level for level in GRAY_LEVELS}
    expected = [LabeledBox(str(level), Box.from_mask(mask)) for level, mask in masks.items() if mask.sum() > 1000]
    assert list(mosaic.labeled_boxes) == expected
