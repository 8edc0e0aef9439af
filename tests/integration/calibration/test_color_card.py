import pytest

from leafwatch import read_photo
from leafwatch.calibration.color_card import ColorCard


@pytest.mark.parametrize("name", ["source1_img", "source2_img", "target_img"])
def test_correction_reduces_the_error_of_real_color_cards(dataset_root, name):
    card = ColorCard.from_image(read_photo(dataset_root / f"colour-cards/{name}.png"))
    assert card.compute_delta_e(None).mean() > 15
    assert card.compute_delta_e(card.fit_correction()).mean() < 5
