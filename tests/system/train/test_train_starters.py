"""`leafwatch train starters`."""

from leafwatch import Inspector
from support.command import run_leafwatch


def test_short_training_writes_models_that_the_device_runs(tmp_path, head_images, dataset_root):
    output_directory = tmp_path / "out"
    arguments = ("train", "starters", dataset_root, "--out", output_directory, "--effort", 0.0004)
    completed = run_leafwatch(*arguments, timeout=400)
    assert completed.returncode == 0, completed.stderr

    inspector = Inspector(models=output_directory)
    trained_hashes = set(inspector.analyzer.models.get_hashes().values())
    assert trained_hashes.isdisjoint(Inspector().analyzer.models.get_hashes().values())
    assert inspector.inspect(head_images[0]).quality.ok
    for task in ("segment", "classify", "detect"):
        assert "simulated plants" in (output_directory / f"{task}.md").read_text()
        assert b"leafwatch_train" not in (output_directory / f"{task}.onnx").read_bytes(), "source paths leaked"


def test_missing_datasets_are_listed(tmp_path, run_in_process):
    (tmp_path / "data/lettuce-tipburn").mkdir(parents=True)
    completed = run_in_process("train", "starters", tmp_path / "data", "--out", tmp_path / "out")
    assert completed.returncode == 1
    assert "missing lettuce-rafts, lettuce-greenhouse, lettuce-cups" in completed.stderr


def test_unknown_excluded_source_is_rejected(tmp_path, run_in_process):
    completed = run_in_process("train", "starters", tmp_path, "--out", tmp_path / "out", "--without", "cup")
    assert completed.returncode == 2
    assert "--without cup" in completed.stderr
    assert "cups" in completed.stderr
