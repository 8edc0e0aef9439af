import pytest

from leafwatch.inference.model import load_model
from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY
from leafwatch_train.reporting.card_page import render_card_page

TASKS = ["segment", "classify", "detect"]


def load_card(task):
    return load_model(STARTER_MODELS_DIRECTORY / f"{task}.onnx").card


@pytest.mark.parametrize("task", TASKS)
def test_markdown_page_matches_the_card(task):
    assert (STARTER_MODELS_DIRECTORY / f"{task}.md").read_text() == render_card_page(load_card(task))


@pytest.mark.parametrize("task", TASKS)
def test_training_data_excludes_the_held_out_crops(task):
    dataset_names = " ".join(source.name for source in load_card(task).training_data)
    assert "lettuce-tipburn" in dataset_names
    assert "mango" not in dataset_names
    assert "cotton" not in dataset_names


@pytest.mark.parametrize("task", ["classify", "detect"])
def test_each_finding_label_has_a_min_width(task):
    card = load_card(task)
    assert list(card.least_px) == card.finding_labels


def test_starters_total_under_15_mb():
    assert sum(path.stat().st_size for path in STARTER_MODELS_DIRECTORY.glob("*.onnx")) < 15e6
