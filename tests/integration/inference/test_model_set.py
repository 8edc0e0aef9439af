import json
import shutil

import onnx
import pytest

from leafwatch import Inspector, SettingsError
from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY
from leafwatch.settings.schema import Settings


def save_modified_starter(task, path, **card_fields):
    """Without `card_fields`, the card is removed."""
    model = onnx.load(STARTER_MODELS_DIRECTORY / f"{task}.onnx")
    card = json.loads(model.metadata_props[0].value) | card_fields
    onnx.helper.set_model_props(model, {"leafwatch": json.dumps(card)} if card_fields else {})
    onnx.save(model, path)


def test_labels_come_from_the_file_and_starters_cover_the_other_tasks(tmp_path, head_images):
    labels = ["gesund", "a", "b", "Mehltau"]
    save_modified_starter(
        "classify", tmp_path / "custom.onnx", labels=labels, healthy_label="gesund", finding_kind="disease"
    )
    inspector = Inspector(models=tmp_path)
    healthy, diseased, decayed = (inspector.inspect(image).plants[0] for image in head_images)
    assert healthy.verdict == "healthy"
    assert diseased.diagnosis.kind == "disease"
    assert diseased.diagnosis.label == "Mehltau"
    assert decayed.defects[0].label == "decayed"


@pytest.mark.parametrize(
    ("task", "card_fields", "message"),
    [
        ("detect", {}, "no leafwatch card"),
        ("detect", {"format": 2}, "bad card: .*format"),
        ("detect", {"thresholds": [0.5]}, "expected 6 thresholds"),
        ("classify", {"healthy_label": "fine"}, "not among the labels"),
        ("classify", {"labels": ["healthy", "affected"]}, "does not match its card: expected 2 labels, got 4"),
        ("classify", {"side_px": 64}, "does not match its card: expected 64 pixels per side"),
    ],
)
def test_a_file_with_an_invalid_card_is_rejected(tmp_path, task, card_fields, message):
    save_modified_starter(task, tmp_path / "custom.onnx", **card_fields)
    with pytest.raises(SettingsError, match=f"custom.onnx: .*{message}"):
        Inspector(models=tmp_path)


def test_a_truncated_file_is_rejected(tmp_path):
    (tmp_path / "detect.onnx").write_bytes((STARTER_MODELS_DIRECTORY / "detect.onnx").read_bytes()[:100_000])
    with pytest.raises(SettingsError, match="not a readable ONNX file"):
        Inspector(models=tmp_path)


def test_two_files_for_one_task_are_rejected(tmp_path):
    for name in ("a.onnx", "b.onnx"):
        shutil.copy(STARTER_MODELS_DIRECTORY / "segment.onnx", tmp_path / name)
    with pytest.raises(SettingsError, match=r"a\.onnx and b\.onnx"):
        Inspector(models=tmp_path)


@pytest.mark.parametrize("provider", ["cuda", "tensorrt", "openvino"])
def test_a_missing_provider_is_an_error_without_fallback(provider):
    with pytest.raises(SettingsError, match=f"models.provider is {provider}, which this onnxruntime lacks"):
        Inspector(Settings.model_validate({"models": {"provider": provider}}))
