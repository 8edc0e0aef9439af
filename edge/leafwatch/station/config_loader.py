"""Builds a validated `ConfigSnapshot`, and lists the files that it depends on."""

from collections.abc import Iterator
from pathlib import Path

from leafwatch.inspector import Inspector
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.schema import CameraSettings, Settings
from leafwatch.sorting.grader import Grader

PROFILE_SUFFIXES = (".yaml", ".yml")


def load_snapshot(config: StationConfig, inspector: Inspector | None = None) -> ConfigSnapshot:
    """Raises `SettingsError` unless the settings, models, baselines and grades are consistent."""
    snapshot = ConfigSnapshot.from_config(config, inspector)
    if config.settings.line:
        Grader(snapshot.inspector, config.settings.line)  # validates the grades and loads each recipe's baseline
    return snapshot


def list_referenced_paths(settings: Settings) -> Iterator[Path]:
    """Yield each path whose modification requires a reload. Some of them may not exist."""
    calibration_directory = settings.calibration_dir
    camera_profile = settings.source.profile if isinstance(settings.source, CameraSettings) else None
    for subdirectory, profile_name in (("lights", settings.light.profile), ("cameras", camera_profile)):
        if profile_name:
            for suffix in PROFILE_SUFFIXES:
                yield calibration_directory / subdirectory / f"{profile_name}{suffix}"
    if settings.patrol:
        yield settings.patrol.layout
    for path in (settings.mqtt.password_file, settings.mqtt.ca_file):
        if path:
            yield path
    yield from _list_visible_entries(calibration_directory / "healthy")
    if settings.models.dir:
        for path in _list_visible_entries(settings.models.dir):
            if path.suffix.lower() == ".onnx":
                yield path


def _list_visible_entries(directory: Path) -> list[Path]:
    try:
        return [path for path in directory.iterdir() if not path.name.startswith(".")]
    except OSError, ValueError:
        return []
