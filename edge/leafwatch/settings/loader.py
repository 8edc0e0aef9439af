"""Loads a settings file together with the profiles and layout that it names."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from leafwatch.errors import SettingsError
from leafwatch.settings.fields import Section
from leafwatch.settings.layout import Layout
from leafwatch.settings.patrol import PatrolSettings
from leafwatch.settings.profiles import CameraProfile, LightProfile, find_profile
from leafwatch.settings.schema import (
    CameraSettings,
    FolderSettings,
    Settings,
    SourceSettings,
    StationSettings,
    VideoSettings,
)
from leafwatch.settings.yaml_document import YamlDocument


@dataclass(frozen=True)
class StationConfig:
    settings: StationSettings
    light: LightProfile = field(default_factory=LightProfile)
    camera: CameraProfile = field(default_factory=CameraProfile)
    layout: Layout | None = None

    def compute_sha256(self) -> str:
        """Hash the effective values. Comments do not affect the result, and the password is masked."""
        return _hash_sections(self.settings, self.light, self.camera, self.layout)


def load_settings(path: str | Path | None) -> Settings:
    """Load the settings file at `path`, or return the defaults if there is no `path`."""
    return YamlDocument(Path(path)).validate_as(Settings) if path else Settings()


def load_light_profile(settings: Settings) -> LightProfile:
    try:
        return _load_profile(LightProfile, "lights", settings.light.profile, settings.calibration_dir)
    except ValueError as error:
        raise SettingsError(f"light.profile: {error}") from error


def load_station_config(path: Path) -> StationConfig:
    document = YamlDocument(path)
    settings = document.validate_as(StationSettings)
    source = settings.source
    _validate_source_paths(source, document)
    layout = _load_layout(settings.patrol, source, document) if settings.patrol else None
    try:
        light = _load_profile(LightProfile, "lights", settings.light.profile, settings.calibration_dir)
    except ValueError as error:
        raise SettingsError(document.format_error(["light", "profile"], str(error))) from error
    camera_profile_name = source.profile if isinstance(source, CameraSettings) else None
    try:
        camera = _load_profile(CameraProfile, "cameras", camera_profile_name, settings.calibration_dir)
    except ValueError as error:
        raise SettingsError(document.format_error(["source", "profile"], str(error))) from error
    return StationConfig(settings, light, camera, layout)


def compute_settings_sha256(path: Path) -> str:
    """Hash a settings file. For a complete station, the result equals `settings_sha256` in its status."""
    settings = load_settings(path)
    if settings.site and settings.station and settings.source:
        return load_station_config(path).compute_sha256()
    return _hash_sections(settings)


def _hash_sections(*sections: Section | None) -> str:
    serialized = "".join(section.model_dump_json() for section in sections if section)
    return hashlib.sha256(serialized.encode()).hexdigest()


def _load_profile[SectionT: Section](
    section: type[SectionT], subdirectory: str, name: str | None, calibration_dir: Path
) -> SectionT:
    """Return the defaults if `name` is None. Raises `ValueError` if the profile is missing or empty."""
    if name is None:
        return section()
    path = find_profile(name, subdirectory, calibration_dir)
    if not path.stat().st_size:  # an interrupted save can leave an empty file
        raise ValueError(f"{path} is empty; write {{}} into it for the defaults")
    return YamlDocument(path).validate_as(section)


def _validate_source_paths(source: SourceSettings, document: YamlDocument) -> None:
    if isinstance(source, FolderSettings) and not source.path.is_dir():
        raise SettingsError(document.format_error(["source", "path"], f"no such directory: {source.path}"))
    if isinstance(source, VideoSettings) and not source.path.is_file():
        raise SettingsError(document.format_error(["source", "path"], f"no such file: {source.path}"))
    if isinstance(source, CameraSettings) and source.producer and not source.producer.is_file():
        raise SettingsError(document.format_error(["source", "producer"], f"no such file: {source.producer}"))


def _load_layout(patrol: PatrolSettings, source: SourceSettings, document: YamlDocument) -> Layout:
    layout = YamlDocument(patrol.layout).validate_as(Layout)
    has_software_trigger = isinstance(source, CameraSettings) and source.trigger == "software"
    if layout.racks and not patrol.position and not has_software_trigger:
        message = (
            "the layout's racks require 'position', or a camera with 'trigger: software' whose triggers name the slot"
        )
        raise SettingsError(document.format_error(["patrol"], message))
    if patrol.position and not layout.racks:
        raise SettingsError(document.format_error(["patrol", "position"], "the layout has no racks"))
    return layout
