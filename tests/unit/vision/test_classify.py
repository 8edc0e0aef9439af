import numpy as np
import pytest

from leafwatch.vision.classify import ClassifierOutput, blend_novelty
from support.scripted_vision import CLASSIFY_CARD


@pytest.mark.parametrize(
    ("weight", "classifier_novelty", "detector_novelty", "expected"),
    [(0, 0.1, 0.9, 0.1), (0.5, 0.1, 0.9, 0.5), (0.5, 1.0, 0.0, 1)],
)
def test_novelty_is_blended_by_the_cards_weight(weight, classifier_novelty, detector_novelty, expected):
    card = CLASSIFY_CARD.model_copy(update={"detector_novelty_weight": weight})
    output = blend_novelty(card, ClassifierOutput(np.ones(1), novelty=classifier_novelty), detector_novelty)
    assert output.novelty == pytest.approx(expected)
