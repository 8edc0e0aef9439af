import pytest

from leafwatch.sorting.acceptance import Rate


@pytest.mark.parametrize(
    ("count", "total", "expected"), [(0, 150, (0, 0.025)), (81, 263, (0.2553, 0.3662)), (5, 5, (0.5655, 1))]
)
def test_confidence_interval_is_wilson_score_interval(count, total, expected):
    assert Rate(count, total).confidence_interval == pytest.approx(expected, abs=1e-4)
