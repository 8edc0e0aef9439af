"""Access to the files that commit e9caee9 stored. tests/fixtures/README.md describes them."""

import json
import shutil
from pathlib import Path

import onnx

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/e9caee9"
# Stored settings and their hashes contain absolute paths. The fixtures' paths all start with this one.
WORKING_DIRECTORY = Path("/proc/self/cwd")


def load_fixture_json(relative_path):
    return json.loads((FIXTURE_DIRECTORY / relative_path).read_text())


def install_fixture_models(directory, classifier_name="classify", card_changes=()):
    """Copy one model for each task into `directory`. `card_changes` maps a task to the card fields to overwrite."""
    directory.mkdir()
    for task, name in {"segment": "segment", "classify": classifier_name, "detect": "detect"}.items():
        path = directory / f"{task}.onnx"
        shutil.copyfile(FIXTURE_DIRECTORY / "models" / f"{name}.onnx", path)
        if task in card_changes:
            model = onnx.load(path)
            (metadata,) = model.metadata_props
            metadata.value = json.dumps(json.loads(metadata.value) | card_changes[task])
            onnx.save(model, path)
    return directory


def find_differences(actual, expected, relative_tolerance=0.0, absolute_tolerance=0.0, path=""):
    """List where the JSON value `actual` differs from `expected`. An object in `actual` may have additional keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        children = [(key, actual.get(key, "<missing>"), value) for key, value in expected.items()]
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        children = zip(range(len(expected)), actual, expected, strict=True)
    else:
        is_numeric = type(expected) in (int, float) and type(actual) in (int, float)
        is_close = is_numeric and abs(actual - expected) <= absolute_tolerance + relative_tolerance * abs(expected)
        return [] if is_close or actual == expected else [f"{path}: expected {expected!r}, got {actual!r}"]
    differences = []
    for key, actual_child, expected_child in children:
        differences += find_differences(
            actual_child, expected_child, relative_tolerance, absolute_tolerance, f"{path}/{key}"
        )
    return differences
