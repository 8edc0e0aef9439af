"""`leafwatch run`."""

from contextlib import closing
from pathlib import Path
from threading import Event

from leafwatch.capture.source import Source
from leafwatch.errors import LeafwatchError
from leafwatch.settings.loader import StationConfig
from leafwatch.signals import install_signal_handlers
from leafwatch.station.config_loader import load_snapshot
from leafwatch.station.config_watcher import ConfigWatcher
from leafwatch.station.last_known_good import LastKnownGoodCache
from leafwatch.station.startup import StartupConfig, select_fallback_config, select_startup_config
from leafwatch.station.station import Station
from leafwatch.systemd import SystemdNotifier


def run_station(config: StationConfig, stop: Event, source: Source | None = None) -> int:
    """Run a station whose settings do not come from a file, and return its exit code."""
    station = Station(StartupConfig(load_snapshot(config)), source)
    station.run(stop, SystemdNotifier())
    return station.exit_code


def run_from_file(settings_path: Path, keep_running: bool) -> int:
    """Run a station that reloads its files, and return its exit code."""
    notifier = SystemdNotifier()
    with closing(ConfigWatcher(settings_path)) as watcher:
        stop = install_signal_handlers(watcher.request_reload)
        startup = select_startup_config(watcher, LastKnownGoodCache(settings_path))
        watcher.start()
        station = Station(startup)
        try:
            station.run(stop, notifier, keep_running)
        except LeafwatchError as error:
            fallback = None if station.has_confirmed_config else select_fallback_config(startup, error)
            if fallback is None:
                raise
            station = Station(fallback)
            station.run(stop, notifier, keep_running)
    return station.exit_code
