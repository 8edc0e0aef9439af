"""A field with an alias has one spelling outside Python code: the documented key."""

import pytest
from pydantic import ValidationError

from leafwatch import SettingsError
from leafwatch.settings.alerts import AlertSettings
from leafwatch.settings.line import Grade, LineSettings
from leafwatch.settings.loader import load_settings
from leafwatch.settings.patrol import MountSettings
from leafwatch.settings.schema import EvidenceSettings, QualitySettings, Settings, StorageSettings

SECTIONS = (AlertSettings, EvidenceSettings, Grade, LineSettings, MountSettings, QualitySettings, StorageSettings)
ALIASED_FIELDS = [
    (section, name) for section in SECTIONS for name, field in section.model_fields.items() if field.alias
]


@pytest.mark.parametrize(("section", "attribute_name"), ALIASED_FIELDS)
def test_attribute_name_is_not_accepted_as_a_key(section, attribute_name):
    with pytest.raises(ValidationError, match="unknown key"):
        section.model_validate({attribute_name: 1})


def test_nested_fields_are_read_and_serialized_by_key():
    settings = Settings.model_validate({"quality": {"least_brightness": 70}})
    assert settings.quality.min_brightness == 70
    assert settings.model_dump()["quality"] == {"least_brightness": 70, "least_sharpness": 0.27, "most_glare": 0.35}


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("most_glare: 2", "line 2: quality.most_glare: should be less than or equal to 1"),
        ("max_glare: 0.2", "line 2: quality.max_glare: unknown key; did you mean 'most_glare'?"),
    ],
)
def test_error_message_names_the_key(tmp_path, line, expected_message):
    settings_path = tmp_path / "station.yaml"
    settings_path.write_text(f"quality:\n  {line}\n")
    with pytest.raises(SettingsError) as error_info:
        load_settings(settings_path)
    assert expected_message in str(error_info.value)
