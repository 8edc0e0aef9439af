"""Settings hashes and JSON Schemas equal those of commit e9caee9."""

import json

import pytest

from leafwatch.settings.loader import compute_settings_sha256
from support.command import run_leafwatch
from support.stored_fixtures import FIXTURE_DIRECTORY, WORKING_DIRECTORY, load_fixture_json

EXPECTED_HASHES = load_fixture_json("settings/hashes.json")
EXTENSIBLE_OBJECTS = ("$defs", "properties", "mapping")
EXTENSIBLE_ARRAYS = ("enum", "oneOf", "anyOf")


@pytest.mark.parametrize("file_name", EXPECTED_HASHES)
def test_settings_hash_is_unchanged(monkeypatch, file_name):
    monkeypatch.chdir(FIXTURE_DIRECTORY / "settings")
    assert compute_settings_sha256(WORKING_DIRECTORY / file_name) == EXPECTED_HASHES[file_name]


def find_schema_changes(current, released, extensible_arrays, path=""):
    """List the changes other than descriptions, and other than added definitions, properties and alternatives."""
    keyword = path.rpartition("/")[2]
    if isinstance(released, dict) and isinstance(current, dict):
        added_keys = () if keyword in EXTENSIBLE_OBJECTS else current.keys() - released.keys() - {"description"}
        changes = [f"{path}/{key} was added" for key in added_keys]
        for key, value in released.items():
            changes += find_schema_changes(current.get(key, "<missing>"), value, extensible_arrays, f"{path}/{key}")
        return changes
    if isinstance(released, list) and isinstance(current, list):
        if keyword in extensible_arrays:
            return [
                f"{path} no longer has {item!r}"
                for item in released
                if all(find_schema_changes(candidate, item, extensible_arrays) for candidate in current)
            ]
        if len(current) == len(released):
            return find_schema_changes(dict(enumerate(current)), dict(enumerate(released)), extensible_arrays, path)
    return [] if current == released else [f"{path}: expected {released!r}, got {current!r}"]


@pytest.mark.parametrize("kind", ["event", "settings", "light", "camera", "layout"])
def test_schema_is_unchanged_except_for_descriptions_and_additions(kind):
    completed = run_leafwatch("schema", kind)
    assert completed.returncode == 0, completed.stderr
    # A station always sends a new event field, whereas a new required setting would invalidate existing files.
    extensible_arrays = (*EXTENSIBLE_ARRAYS, "required") if kind == "event" else EXTENSIBLE_ARRAYS
    released_schema = load_fixture_json(f"schemas/{kind}.json")
    assert find_schema_changes(json.loads(completed.stdout), released_schema, extensible_arrays) == []
