import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box
from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.symptoms import DEFECTS, DEFICIENCIES


def find_changed_pixels(healthy, affected):
    return np.abs(healthy.image.astype(int) - affected.image).max(axis=2) > 25


@given(
    seed=st.integers(0, 10**6),
    radius_px=st.integers(40, 120),
    cultivar=st.sampled_from(["green", "red"]),
    defect=st.sampled_from(list(DEFECTS)),
)
def test_defect_changes_pixels_inside_its_labeled_boxes(seed, radius_px, cultivar, defect):
    healthy = draw_plant(np.random.default_rng(seed), radius_px, Condition(cultivar))
    affected = draw_plant(np.random.default_rng(seed), radius_px, Condition(cultivar, defects=(defect,)))
    is_changed = find_changed_pixels(healthy, affected) & healthy.mask
    is_in_box = np.zeros_like(is_changed)
    for labeled_box in affected.labeled_boxes:
        is_in_box[labeled_box.box.pad(4).intersect(Box.from_image(is_in_box)).slices] = True

    assert {labeled_box.label for labeled_box in affected.labeled_boxes} == {defect}
    assert not np.array_equal(healthy.image, affected.image)
    assert (is_changed & ~is_in_box).sum() <= 0.1 * is_changed.sum()


@pytest.mark.parametrize("deficiency", DEFICIENCIES)
def test_only_calcium_deficiency_affects_the_heart(deficiency):
    radius_px = 200
    healthy = draw_plant(np.random.default_rng(3), radius_px, Condition())
    affected = draw_plant(np.random.default_rng(3), radius_px, Condition(deficiency=deficiency))
    offsets = np.argwhere(find_changed_pixels(healthy, affected)) - radius_px
    is_near_heart = np.linalg.norm(offsets, axis=1).mean() < 70
    assert is_near_heart == (deficiency == "calcium")
