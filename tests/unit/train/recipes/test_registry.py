import pytest

from leafwatch import SettingsError
from leafwatch_train.recipes.registry import choose_recipe
from leafwatch_train.tasks.detection import create_detector_card


def test_options_are_normalized_and_restored_from_the_card():
    recipe = choose_recipe("detect", "ebg-yolov5s: size=320, Attention=SE, bifpn=on", None)
    card = create_detector_card(recipe, ("a",))
    assert choose_recipe("detect", None, card).spec == "ebg-yolov5s:attention=se,size=320"


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ("colour-forest:feature=lbp", "'features'"),
        ("colour-forest:features=color+lbp", "'colour'"),
        ("mobile:size=1", "has none"),
    ],
)
def test_invalid_option_is_rejected_with_a_suggestion(spec, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        choose_recipe("classify", spec, None)
