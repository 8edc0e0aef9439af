import pytest

from leafwatch.errors import SettingsError
from leafwatch.station.config_watcher import ConfigWatcher
from leafwatch.station.last_known_good import LastKnownGoodCache
from leafwatch.station.startup import select_fallback_config, select_startup_config

BATCH_SOURCE = {"kind": "simulator", "scenes": 1}


@pytest.fixture
def select_config(station_files):
    path = station_files.settings_path
    return lambda: select_startup_config(ConfigWatcher(path), LastKnownGoodCache(path))


@pytest.fixture
def cached_startup(select_config):
    startup = select_config()
    startup.cache.save(startup.snapshot)
    return startup


def test_invalid_files_without_a_cache_raise(station_files, select_config):
    station_files.write_settings(sitte="farm")
    with pytest.raises(SettingsError, match="unknown key"):
        select_config()


def test_invalid_files_select_the_cached_configuration(station_files, cached_startup, select_config):
    station_files.settings_path.write_text("site: [")
    station_files.profile_path.unlink()
    startup = select_config()
    assert startup.snapshot.is_equivalent_to(cached_startup.snapshot)
    assert startup.rejection is not None


def test_cache_keeps_the_broker_password(station_files, select_config):
    station_files.write_settings(mqtt={"username": "robot-1", "password": "example"})
    startup = select_config()
    startup.cache.save(startup.snapshot)
    assert startup.cache.load().settings.mqtt.password.get_secret_value() == "example"
    assert startup.cache.directory.stat().st_mode & 0o777 == 0o700


def test_batch_job_empties_the_cache(station_files, cached_startup, select_config):
    station_files.write_settings(source=BATCH_SOURCE)
    cached_startup.cache.save(select_config().snapshot)
    assert not cached_startup.cache.exists()


def test_failed_start_falls_back_to_a_different_cached_configuration(station_files, cached_startup, select_config):
    station_files.write_settings(mm_per_px=0.5)
    failed = select_config()
    fallback = select_fallback_config(failed, SettingsError("the camera rejects it"))
    assert fallback.snapshot.is_equivalent_to(cached_startup.snapshot)
    assert fallback.rejection.settings_sha256 == failed.snapshot.config.compute_sha256()
    assert fallback.rejection.is_disruptive


@pytest.mark.parametrize("overrides", [{}, {"source": BATCH_SOURCE}], ids=["same as cached", "batch job"])
def test_failed_start_has_no_fallback(station_files, cached_startup, select_config, overrides):
    station_files.write_settings(**overrides)
    assert select_fallback_config(select_config(), SettingsError("the camera rejects it")) is None
