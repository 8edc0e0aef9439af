import pytest

from leafwatch.errors import SettingsError
from leafwatch.inference.model import IncompleteModelError
from leafwatch.station import config_watcher
from leafwatch.station.config_watcher import (
    DEBOUNCE_AFTER_DELETION_S,
    DEBOUNCE_S,
    INCOMPLETE_MODEL_TIMEOUT_S,
    ConfigWatcher,
)
from support.station_doubles import load_snapshot_without_networks


@pytest.fixture
def watcher(station_files, clock):
    watcher = ConfigWatcher(station_files.settings_path, clock)
    watcher.set_active_snapshot(watcher.load_initial_snapshot())
    return watcher


@pytest.fixture
def poll_after(watcher, clock):
    """Poll now and again after `delay_s`, and return the result that was posted, if any."""

    def poll_twice(delay_s):
        watcher.poll_files()
        clock.advance(delay_s)
        watcher.poll_files()
        return watcher.pop_result()

    return poll_twice


def test_unchanged_files_are_not_loaded(poll_after):
    assert poll_after(60) is None


def test_edit_is_loaded_after_the_debounce_delay(station_files, poll_after):
    station_files.write_settings(mm_per_px=0.5)
    assert poll_after(DEBOUNCE_S / 2) is None
    assert poll_after(DEBOUNCE_S).outcome.settings.mm_per_px == 0.5
    assert poll_after(60) is None


def test_second_write_restarts_the_debounce_delay(station_files, poll_after):
    station_files.write_settings(mm_per_px=0.5)
    assert poll_after(0.9 * DEBOUNCE_S) is None
    station_files.write_settings(mm_per_px=0.75)
    assert poll_after(0.9 * DEBOUNCE_S) is None
    assert poll_after(DEBOUNCE_S).outcome.settings.mm_per_px == 0.75


def test_referenced_light_profile_is_watched(station_files, poll_after):
    station_files.write_brightness(40)
    assert poll_after(DEBOUNCE_S).outcome.config.light.brightness_percent == 40


def test_deletion_has_a_longer_debounce_delay(station_files, poll_after):
    station_files.profile_path.unlink()
    assert poll_after(DEBOUNCE_S) is None
    assert isinstance(poll_after(DEBOUNCE_AFTER_DELETION_S).outcome, SettingsError)


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"sitte": "farm"}, "unknown key"),
        ({"station": "robot-2"}, "a change of station needs a restart"),
        ({"site": "other", "state_dir": "other"}, "a change of site and state_dir needs a restart"),
    ],
)
def test_invalid_edit_is_posted_as_an_error(station_files, poll_after, overrides, expected_text):
    station_files.write_settings(**overrides)
    error = poll_after(DEBOUNCE_S).outcome
    assert isinstance(error, SettingsError)
    assert expected_text in str(error)


def test_unexpected_exception_is_posted(station_files, poll_after, monkeypatch):
    monkeypatch.setattr(config_watcher, "load_snapshot", lambda _config: 1 / 0)
    station_files.write_settings(mm_per_px=0.5)
    assert isinstance(poll_after(DEBOUNCE_S).outcome, ZeroDivisionError)


def test_incomplete_model_is_an_error_only_after_its_timeout(station_files, poll_after, monkeypatch):
    def raise_incomplete_model(_config):
        raise IncompleteModelError("the file is truncated")

    monkeypatch.setattr(config_watcher, "load_snapshot", raise_incomplete_model)
    station_files.write_settings(mm_per_px=0.5)
    assert poll_after(INCOMPLETE_MODEL_TIMEOUT_S / 2) is None
    assert isinstance(poll_after(INCOMPLETE_MODEL_TIMEOUT_S).outcome, IncompleteModelError)


def test_result_is_discarded_if_a_file_changes_during_the_load(station_files, poll_after, monkeypatch):
    def load_while_editing(config):
        if config.settings.mm_per_px == 0.5:
            station_files.write_settings(mm_per_px=0.75)
        return load_snapshot_without_networks(config)

    monkeypatch.setattr(config_watcher, "load_snapshot", load_while_editing)
    station_files.write_settings(mm_per_px=0.5)
    assert poll_after(DEBOUNCE_S) is None
    assert poll_after(DEBOUNCE_S).outcome.settings.mm_per_px == 0.75


def test_requested_reload_loads_unchanged_files(watcher, poll_after):
    watcher.request_reload()
    assert poll_after(DEBOUNCE_S).is_forced
    watcher.request_retry()
    assert not poll_after(0).is_forced


def test_retry_does_not_shorten_the_debounce_delay(station_files, watcher, poll_after):
    station_files.write_settings(mm_per_px=0.5)
    watcher.poll_files()
    watcher.request_retry()
    assert poll_after(DEBOUNCE_S / 2) is None
