import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from leafwatch.settings.json_schema import build_json_schema
from leafwatch.settings.profiles import BUNDLED_CALIBRATION_DIRECTORY

PUBLISHED_SCHEMA_PATH = Path(__file__).parents[3] / "docs/settings.schema.json"
FILE_KINDS_BY_DIRECTORY = {"lights": "light", "cameras": "camera"}


def list_schema_errors(yaml_text, file_kind="settings"):
    validator = jsonschema.Draft202012Validator(build_json_schema(file_kind))
    return list(validator.iter_errors(yaml.safe_load(yaml_text)))


def test_published_schema_is_up_to_date():
    assert build_json_schema("settings") == json.loads(PUBLISHED_SCHEMA_PATH.read_text()), "run `make schema`"


@pytest.mark.parametrize("path", sorted(BUNDLED_CALIBRATION_DIRECTORY.rglob("*.yaml")), ids=lambda path: path.name)
def test_bundled_example_matches_its_schema(path):
    file_kind = "layout" if path.stem == "layout" else FILE_KINDS_BY_DIRECTORY.get(path.parent.name, "settings")
    assert list_schema_errors(path.read_text(), file_kind) == []


@pytest.mark.parametrize(
    "yaml_text",
    [
        "{station: 007, site: no, light: , mqtt: {version: 5, port: }, models: {detect: 'off'}}",
        "{source: {kind: genicam, serial: 42, features: {ReverseX: 1}}, line: {grades: [{name: A, allow: any}]}}",
    ],
)
def test_schema_accepts_valid_settings(yaml_text):
    assert list_schema_errors(yaml_text) == []


@pytest.mark.parametrize(
    "yaml_text",
    ["{mqtt: {prot: 1883}}", "{mqtt: {port: 70000}}", "{source: {kind: simulater}}", "{source: {path: images}}"],
)
def test_schema_rejects_invalid_settings(yaml_text):
    assert list_schema_errors(yaml_text)
