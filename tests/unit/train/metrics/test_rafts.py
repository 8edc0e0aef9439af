import pytest

from leafwatch_train.metrics.rafts import RaftMatches


def create_plant(box, truncated=False):
    return {"box": box, "condition": "healthy", "symptoms": [], "truncated": truncated}


def test_raft_plants_are_scored_by_the_rules_of_the_dataset():
    labels = {
        "plants": [
            create_plant([10, 10, 90, 90]),
            create_plant([110, 10, 190, 90]),
            create_plant([300, 0, 380, 40], truncated=True),
        ],
        "ignore": [[10, 200, 100, 300]],
        "empty_holes": [[250, 250]],
    }
    predicted_boxes = {
        "matched": [10, 10, 90, 90],
        "duplicate": [20, 20, 90, 90],
        "truncated": [300, 2, 380, 40],
        "ignored": [20, 210, 90, 290],
        "at the edge": [340, 340, 400, 400],
        "empty hole": [230, 230, 270, 270],
    }
    plants = [{"box": box, "verdict": "healthy"} for box in predicted_boxes.values()]
    matches = RaftMatches()
    matches.add_image(labels, {"width": 400, "height": 400, "plants": plants})
    assert matches.list_verdicts("healthy") == ["healthy", "missed"]
    assert matches.false_plant_count == 2
    assert matches.hole_plant_count == 1
    assert matches.compute_f1() == pytest.approx(2 / 5)
