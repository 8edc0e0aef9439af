from leafwatch_train.starters.calibration import find_min_width


def test_min_width_keeps_two_thirds_of_the_findings():
    assert find_min_width(lambda width_px: min(100, width_px * 6 // 10), full_width_px=400) == 128


def test_min_width_is_the_full_width_if_any_reduction_loses_the_findings():
    assert find_min_width(lambda width_px: 100 if width_px >= 400 else 0, full_width_px=400) == 400
