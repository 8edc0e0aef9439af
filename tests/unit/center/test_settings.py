"""Validation of the center's settings file."""

import pytest

from leafwatch import SettingsError
from leafwatch.settings.profiles import BUNDLED_CALIBRATION_DIRECTORY
from leafwatch_center.settings import load_center_settings


def test_example_settings_bind_to_loopback():
    assert not load_center_settings(BUNDLED_CALIBRATION_DIRECTORY / "center.yaml").web.is_public


@pytest.mark.parametrize(
    ("yaml_text", "expected_message"),
    [
        ("webhok: https://chat.example/hunter2", "did you mean 'webhook'"),
        ("webhook: chat.example/hunter2", "starts with https://"),
        ("database: mysql://center:hunter2@127.0.0.1/farm", "expected postgresql://"),
        ("database: postgresql://center:a@hunter2@127.0.0.1/farm", "%40"),
        ("web: {host: 'http://farm.example'}", "without http://"),
        ("timezone: Tokyo", "Asia/Tokyo"),
    ],
)
def test_invalid_setting_is_reported_without_quoting_secrets(tmp_path, yaml_text, expected_message):
    settings_path = tmp_path / "center.yaml"
    settings_path.write_text(yaml_text)
    with pytest.raises(SettingsError, match=expected_message) as error_info:
        load_center_settings(settings_path)
    assert "hunter2" not in str(error_info.value)
