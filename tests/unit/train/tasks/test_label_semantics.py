import pytest

from leafwatch import SettingsError
from leafwatch_train.tasks.label_semantics import infer_finding_kind, list_healthy_labels, select_healthy_label


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Healthy", "unhealthy"], "Healthy"),
        (["not_healthy", "0_Fresh_Leaf"], "0_Fresh_Leaf"),
        (["Tomato___healthy", "Tomato___blight"], "Tomato___healthy"),
        (["OK", "NG"], "OK"),
    ],
)
def test_healthy_label_is_inferred_from_its_name(labels, expected):
    assert select_healthy_label(labels, None) == expected


@pytest.mark.parametrize(
    "labels", [["gesund", "krank"], ["good", "normal", "bad"], ["NotHealthy", "mildew"], ["0", "1"]]
)
def test_ambiguous_healthy_label_must_be_given(labels):
    with pytest.raises(SettingsError, match="--healthy LABEL"):
        select_healthy_label(labels, None)
    assert select_healthy_label(labels, labels[0].upper()) == labels[0]


def test_boxes_of_healthy_leaves_are_not_defects():
    labels = ["dark", "Healthy", "leaf", "unhealthy", "gesund"]
    assert list_healthy_labels(labels, "gesund") == ("Healthy", "leaf", "gesund")


@pytest.mark.parametrize("label", ["potassium", "-K", "Low_Mg_deficiency", "Ca"])
def test_nutrient_labels_are_deficiencies(label):
    assert infer_finding_kind(label) == "deficiency"


@pytest.mark.parametrize("label", ["sooty_mould", "leaf_spot", "Ramulu's blight", "3"])
def test_other_labels_are_diseases(label):
    assert infer_finding_kind(label) == "disease"
