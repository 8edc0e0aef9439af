"""Selects the configuration that a station starts with: the one in its files, or the last known good one."""

from dataclasses import dataclass

from leafwatch.errors import SettingsError
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.station.config_watcher import ConfigWatcher
from leafwatch.station.last_known_good import LastKnownGoodCache
from leafwatch.station.rejection import Rejection


@dataclass(frozen=True)
class StartupConfig:
    """`watcher` and `cache` are None for settings that do not come from a file."""

    snapshot: ConfigSnapshot
    watcher: ConfigWatcher | None = None
    cache: LastKnownGoodCache | None = None
    rejection: Rejection | None = None  # set if `snapshot` was loaded from the cache instead of the files


def select_startup_config(watcher: ConfigWatcher, cache: LastKnownGoodCache) -> StartupConfig:
    """Raises `SettingsError` if the files are invalid and the cache is empty."""
    try:
        snapshot = watcher.load_initial_snapshot()
    except SettingsError as error:
        cached_snapshot = cache.load()
        if cached_snapshot is None:
            raise
        rejection = Rejection.from_error(error, settings_sha256=None, is_disruptive=False)
        rejection.log_error()
        return StartupConfig(cached_snapshot, watcher, cache, rejection)

    settings_sha256 = snapshot.config.compute_sha256()
    saved_message = cache.load_rejection(settings_sha256)
    cached_snapshot = cache.load() if saved_message else None
    if not saved_message or cached_snapshot is None:
        return StartupConfig(snapshot, watcher, cache)
    rejection = Rejection(saved_message, settings_sha256)
    rejection.log_error()
    return StartupConfig(cached_snapshot, watcher, cache, rejection)


def select_fallback_config(failed: StartupConfig, error: Exception) -> StartupConfig | None:
    """Return the cached configuration if `failed` could not start and the cache holds a different one."""
    if failed.cache is None or failed.snapshot.settings.is_batch_job:
        return None
    cached_snapshot = failed.cache.load()
    if cached_snapshot is None or cached_snapshot.is_equivalent_to(failed.snapshot):
        return None
    rejection = Rejection.from_error(error, failed.snapshot.config.compute_sha256(), is_disruptive=True)
    rejection.log_error()
    return StartupConfig(cached_snapshot, failed.watcher, failed.cache, rejection)
