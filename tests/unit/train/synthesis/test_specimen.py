import numpy as np

from leafwatch_train.synthesis.specimen import SYMPTOM_BITS, estimate_symptom_map


def test_symptom_regions_follow_the_hue_of_labeled_symptoms_only():
    image = np.full((90, 90, 3), (60, 150, 40), np.uint8)
    image[:, :30] = (120, 75, 35)
    image[:, 60:] = (205, 205, 70)
    mask = np.ones((90, 90), bool)
    expected = [SYMPTOM_BITS["necrosis"], 0, SYMPTOM_BITS["yellow"]]
    assert estimate_symptom_map(image, mask, ["necrosis", "yellow"])[45, 15::30].tolist() == expected
    assert estimate_symptom_map(image, mask, ["yellow"])[45, 15] == 0
