import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box, Point, Transform2D

POINTS = st.builds(Point, st.floats(-1000, 1000), st.floats(-1000, 1000))
SCALES = st.floats(0.01, 100) | st.floats(-100, -0.01)
TRANSFORMS = st.builds(
    lambda translation, angle_rad, scale_x, scale_y: (
        Transform2D.from_translation(translation)
        @ Transform2D.from_rotation(angle_rad)
        @ Transform2D.from_scale(scale_x, scale_y)
    ),
    POINTS,
    st.floats(-math.pi, math.pi),
    SCALES,
    SCALES,
)


def test_point_operators_do_vector_arithmetic():
    point = Point(3, 4)
    assert point + Point(1, 2) == Point(4, 6)
    assert point - Point(1, 2) == Point(2, 2)
    assert -point == Point(-3, -4)
    assert point * 2 == Point(6, 8)
    assert 2 * point == Point(6, 8)
    assert point / 2 == Point(1.5, 2)
    assert point.length == 5
    assert point.measure_distance(Point(3, 1)) == 3


def test_a_positive_rotation_turns_the_x_axis_toward_the_y_axis():
    assert Transform2D.from_rotation(math.pi / 2).transform_point(Point(2, 0)) == pytest.approx((0, 2))


def test_a_vector_ignores_translation():
    assert Transform2D.from_translation(Point(5, 7)).transform_vector(Point(1, 2)) == Point(1, 2)


def test_scale_ignores_rotation_and_mirroring():
    assert (Transform2D.from_rotation(1) @ Transform2D.from_scale(3, -3)).scale == pytest.approx(3)


@given(first=TRANSFORMS, second=TRANSFORMS, point=POINTS)
def test_composition_applies_the_right_operand_first(first, second, point):
    expected = second.transform_point(first.transform_point(point))
    assert (second @ first).transform_point(point) == pytest.approx(expected, abs=1e-5)


@given(transform=TRANSFORMS, point=POINTS)
def test_the_inverse_restores_a_point(transform, point):
    assert transform.invert().transform_point(transform.transform_point(point)) == pytest.approx(point, abs=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32])
@pytest.mark.parametrize("expected", [Box(3, 5, 9, 6), Box(0, 0, 20, 10), Box(19, 9, 20, 10), Box(0, 0, 0, 0)])
def test_from_mask_returns_the_bounding_box(dtype, expected):
    mask = np.zeros((10, 20), dtype)
    mask[expected.slices] = 1
    assert Box.from_mask(mask) == expected


@pytest.mark.parametrize(("point", "expected"), [(Point(0, 0), True), (Point(9.9, 4.9), True), (Point(10, 0), False)])
def test_a_box_contains_its_first_pixel_but_not_its_end(point, expected):
    assert Box(0, 0, 10, 5).contains_point(point) == expected
