"""Instances from a center heatmap. The maps are the training targets, so encoder and decoder are tested together."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box
from leafwatch.vision.centers import split_by_centers
from leafwatch_train.starters.segmenter import encode_instances

SHAPE = (160, 240)
THRESHOLD = 0.5


def draw_discs(*discs):
    instances = np.zeros(SHAPE, np.uint8)
    for instance_id, (x, y, radius) in enumerate(discs, start=1):
        cv2.circle(instances, (x, y), radius, instance_id, -1)
    return instances


def create_centers(instances):
    """A cell outside every plant votes for the nearest one, as a network's cells do."""
    _, heatmap, _, boxes, weights = encode_instances(instances)
    if weights.any():
        _, nearest = cv2.distanceTransformWithLabels(
            (weights == 0).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        boxes = boxes[weights > 0][nearest - 1]
    return np.concatenate([heatmap[None], boxes.transpose(2, 0, 1)])


def list_boxes(instances, instance_ids):
    return sorted(Box.from_mask(instances == instance_id) for instance_id in instance_ids)


@given(
    radius=st.integers(16, 55), other_radius=st.integers(16, 45), overlap_px=st.integers(-20, 8), y=st.integers(60, 100)
)
def test_touching_plants_of_any_sizes_are_separated(radius, other_radius, overlap_px, y):
    expected = draw_discs((60, 80, radius), (60 + radius + other_radius - overlap_px, y, other_radius))
    instances, instance_ids = split_by_centers(expected > 0, create_centers(expected), THRESHOLD)
    assert ((instances > 0) == (expected > 0)).all()
    for box, expected_box in zip(list_boxes(instances, instance_ids), list_boxes(expected, [1, 2]), strict=True):
        assert box.compute_iou(expected_box) > 0.75


def test_leaves_that_do_not_touch_are_one_plant_if_they_share_a_center():
    expected = (draw_discs((95, 80, 20), (145, 80, 20)) > 0).view(np.uint8)
    instances, instance_ids = split_by_centers(expected > 0, create_centers(expected), THRESHOLD)
    assert list_boxes(instances, instance_ids) == [Box.from_mask(expected)]


def test_foliage_without_a_center_is_a_plant_unless_it_is_a_fragment():
    foliage = draw_discs((40, 80, 30), (170, 80, 30), (110, 20, 4))
    instances, instance_ids = split_by_centers(foliage > 0, create_centers(foliage * (foliage == 1)), THRESHOLD)
    assert list_boxes(instances, instance_ids) == list_boxes(foliage, [1, 2])


def test_a_center_without_foliage_is_no_plant():
    assert split_by_centers(np.zeros(SHAPE, bool), create_centers(draw_discs((60, 80, 30))), THRESHOLD)[1] == []
