import numpy as np
import pytest

from leafwatch import Inspector
from leafwatch.settings.schema import Settings
from support.scenes import HEALTHY, render_scene


@pytest.mark.parametrize("background_rgb", [(235, 235, 240), (40, 90, 190)], ids=["white", "blue"])
def test_threshold_segments_plants_on_a_plain_background(background_rgb):
    inspector = Inspector(Settings(models={"segment": "threshold"}))
    scene = render_scene(HEALTHY, HEALTHY)
    noise = np.random.default_rng(0).integers(8, size=scene.image.shape, dtype=np.uint8)
    background = noise + np.array(background_rgb, np.uint8)
    expected_mask = scene.instances > 0

    result = inspector.inspect(np.where(expected_mask[..., None], scene.image, background))

    assert len(result.plants) == 2
    mask = result.mask() > 0
    assert (mask & expected_mask).sum() > 0.9 * (mask | expected_mask).sum()
    assert not inspector.inspect(background).plants
