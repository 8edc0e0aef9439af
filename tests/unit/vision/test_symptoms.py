import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box
from leafwatch.vision.classify import compute_crop_box
from leafwatch.vision.symptoms import choose_view_side, create_plant_view, decode_symptoms
from support.results import REGION, make_plant
from support.scripted_vision import DETECT_CARD

BOXES = st.builds(
    lambda x, y, width, height: Box(x, y, x + width, y + height).intersect(REGION),
    x=st.integers(0, 900),
    y=st.integers(0, 900),
    width=st.integers(60, 900),
    height=st.integers(60, 900),
)


@given(box=BOXES)
def test_a_views_mask_covers_the_plants_pixels(box):
    image = np.zeros((REGION.height, REGION.width, 3), np.uint8)
    image[(*box.slices, 1)] = 255
    view = create_plant_view(image, make_plant(box), 160)
    assert Box.from_mask(view[..., 3]).compute_iou(Box.from_mask(view[..., 1] > 127)) > 0.9


@pytest.mark.parametrize(("plant_px", "side_px"), [(40, 160), (383, 160), (384, 192), (900, 192)])
def test_a_large_plant_gets_a_large_view(plant_px, side_px):
    assert choose_view_side(make_plant(Box(0, 0, plant_px, 40)), (160, 192)) == side_px


@given(box=BOXES, peak=st.floats(0.001, 1), score=st.floats(0.01, 1))
def test_a_label_is_boxed_on_its_plant_however_weak_its_map(box, peak, score):
    plant = make_plant(box)
    label_index = DETECT_CARD.labels.index("necrosis")
    view = create_plant_view(np.zeros((REGION.height, REGION.width, 3), np.uint8), plant, 160)
    scores = np.zeros(len(DETECT_CARD.labels))
    scores[label_index] = score
    maps = np.zeros((len(DETECT_CARD.labels), 40, 40), np.float32)
    maps[label_index, 18:22, 18:22] = peak
    defects = decode_symptoms(DETECT_CARD, scores, maps, view, compute_crop_box(plant, REGION), 1)
    expected = [("necrosis", round(score, 3))] if score >= DETECT_CARD.thresholds[label_index] else []
    assert [(defect.label, defect.score) for defect in defects] == expected
    assert all(defect.box.compute_iou(box) > 0 for defect in defects)
