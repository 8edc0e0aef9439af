import pytest

from leafwatch import InputError
from leafwatch.calibration.scale import measure_scale
from support.calibration_images import GRAY_CARD, render_marker


def test_scale_is_marker_size_divided_by_side_length():
    assert measure_scale(render_marker(160), marker_mm=40) == pytest.approx(0.25, rel=0.005)


@pytest.mark.parametrize(
    ("side_px", "corners", "expected_message"),
    [(160, [[0.06, 0], [0.94, 0], [1, 1], [0, 1]], "tilted"), (40, None, "at least 50")],
)
def test_tilted_or_small_marker_is_rejected(side_px, corners, expected_message):
    with pytest.raises(InputError, match=expected_message):
        measure_scale(render_marker(side_px, corners), marker_mm=40)


def test_image_without_a_marker_is_rejected():
    with pytest.raises(InputError, match="no ArUco marker"):
        measure_scale(GRAY_CARD, marker_mm=40)
