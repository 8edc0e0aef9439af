"""Grades in the settings, checked against the labels of the shipped models."""

import pytest

from leafwatch import Inspector, SettingsError
from leafwatch.settings.line import LineSettings
from leafwatch.settings.loader import load_station_config
from leafwatch.settings.profiles import BUNDLED_CALIBRATION_DIRECTORY
from leafwatch.sorting.grader import Grader


def test_example_sorter_settings_are_accepted_by_the_grader():
    settings = load_station_config(BUNDLED_CALIBRATION_DIRECTORY / "sorter.yaml").settings
    grader = Grader(Inspector(settings), settings.line)
    assert [grade.name for grade in grader.get_grades(1)] == ["any size"]


def test_grade_that_allows_an_unknown_label_is_rejected(inspector):
    line_settings = LineSettings(grades=[{"name": "A", "allow": "yelow"}])
    with pytest.raises(SettingsError, match="did you mean 'yellow'"):
        Grader(inspector, line_settings)
