"""The root model of the settings file, and its source, vision and storage sections. See docs/settings.md."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from leafwatch.model_card import Provider
from leafwatch.settings.alerts import AlertSettings
from leafwatch.settings.fields import ExistingDirectory, LocalPath, Section, TopicLevel, UnitFraction, create_key_error
from leafwatch.settings.line import LineSettings
from leafwatch.settings.mqtt import MqttSettings
from leafwatch.settings.patrol import PatrolSettings

MIN_ROI_SIDE_PX = 32
PixelCoordinate = Annotated[int, Field(ge=0, le=100_000)]


class FolderSettings(Section):
    kind: Literal["folder"] = "folder"
    path: LocalPath
    loop: bool = False
    interval_s: float = Field(default=0, ge=0, le=86_400)


class VideoSettings(Section):
    kind: Literal["video"] = "video"
    path: LocalPath
    loop: bool = False


class SimulatorSettings(Section):
    kind: Literal["simulator"] = "simulator"
    layout: Literal["head", "belt", "raft"] = "belt"
    seed: int = Field(default=0, ge=0)
    sick_share: UnitFraction = 0.4
    frame_rate: float = Field(default=30, ge=0.001)
    scenes: int | None = Field(default=None, ge=1)


class CameraSettings(Section):
    kind: Literal["genicam"] = "genicam"
    producer: LocalPath | None = None
    serial: str | None = None
    model: str | None = None
    profile: str | None = None
    pixel_format: str | None = None
    frame_rate: float | None = Field(default=None, gt=0)
    trigger: Literal["free_run", "software", "hardware"] = "free_run"
    trigger_line: str = "Line0"
    trigger_edge: Literal["rising", "falling"] = "rising"
    trigger_interval_s: float | None = Field(default=None, gt=0, le=86_400)
    features: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_trigger_interval(self) -> Self:
        if self.trigger_interval_s and self.trigger != "software":
            raise create_key_error("trigger_interval_s", "requires 'trigger: software'")
        return self


# The station stores a hash of these models' repr() as its drift reference key: do not rename their fields.
SourceSettings = Annotated[
    FolderSettings | VideoSettings | SimulatorSettings | CameraSettings, Field(discriminator="kind")
]


def is_endless(source: SourceSettings) -> bool:
    """Return whether `source` produces frames until the station is stopped."""
    if isinstance(source, FolderSettings | VideoSettings):
        return source.loop
    return isinstance(source, CameraSettings) or source.scenes is None


class LightSettings(Section):
    driver: Literal["none", "strobe", "serial"] = "none"
    profile: str | None = None
    line: str = "Line1"
    port: LocalPath | None = None
    baud: int = Field(default=9600, gt=0, le=4_000_000)
    protocol: Literal["gardasoft", "sa"] = "sa"
    channel: int = Field(default=1, ge=1, le=16)

    @model_validator(mode="after")
    def _validate_serial_port(self) -> Self:
        if self.driver == "serial" and not self.port:
            raise create_key_error("driver", "a serial dimmer requires 'port', such as /dev/ttyUSB0")
        if self.port and "driver" not in self.model_fields_set:
            raise create_key_error("port", "requires 'driver: serial'")
        return self


class ModelSettings(Section):
    dir: ExistingDirectory | None = None
    segment: Literal["learned", "threshold"] = "learned"
    classify: bool = True
    detect: bool = True
    threads: int | None = Field(default=None, ge=1, le=256)
    provider: Provider = "cpu"

    @model_validator(mode="after")
    def _validate_enabled_models(self) -> Self:
        if not (self.classify or self.detect):
            raise create_key_error("detect", "at least one of 'classify' and 'detect' must be on")
        return self


class QualitySettings(Section):
    min_brightness: float = Field(default=55, ge=0, le=255, alias="least_brightness")
    min_sharpness: UnitFraction = Field(default=0.27, alias="least_sharpness")
    max_glare: UnitFraction = Field(default=0.35, alias="most_glare")


class EvidenceSettings(Section):
    healthy_fraction: UnitFraction = Field(default=0.05, alias="healthy_share")
    quota_mb: float = Field(default=500, ge=0)


class StorageSettings(Section):
    retention_days: float = Field(default=7, ge=0, le=3650, alias="keep_days")
    write_interval_s: float = Field(default=0.5, ge=0, le=60, alias="write_every_s")


class Settings(Section):
    """The settings file. `inspect`, `bench` and `watch` require no key; `run` requires `site`, `station`, `source`."""

    site: TopicLevel | None = None
    station: TopicLevel | None = None
    source: SourceSettings | None = None
    light: LightSettings = Field(default_factory=LightSettings)
    roi: tuple[PixelCoordinate, PixelCoordinate, PixelCoordinate, PixelCoordinate] | None = None
    mm_per_px: float | None = Field(default=None, gt=0, le=1000)
    baseline: str | None = None
    quality: QualitySettings = Field(default_factory=QualitySettings)
    models: ModelSettings = Field(default_factory=ModelSettings)
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    evidence: EvidenceSettings = Field(default_factory=EvidenceSettings)
    storage: StorageSettings = Field(default_factory=StorageSettings)
    patrol: PatrolSettings | None = None
    line: LineSettings | None = None
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    state_dir: LocalPath = Path("state")
    calibration_dir: LocalPath = Path("calibration")

    @model_validator(mode="after")
    def _validate_section_compatibility(self) -> Self:
        if self.roi and min(self.roi[2] - self.roi[0], self.roi[3] - self.roi[1]) < MIN_ROI_SIDE_PX:
            raise create_key_error("roi", f"expected corners [x0, y0, x1, y1], at least {MIN_ROI_SIDE_PX} pixels apart")
        if self.light.driver == "strobe" and not isinstance(self.source, CameraSettings):
            raise create_key_error(
                "light.driver", "'strobe' uses an output line of the camera, so source.kind must be 'genicam'"
            )
        if self.patrol and self.line:
            raise create_key_error("line", "set either 'patrol' or 'line', not both")
        if self.patrol and self.patrol.position and not self.mm_per_px:
            raise create_key_error(
                "patrol.position", "requires 'mm_per_px', to compute a plant's offset from the camera"
            )
        if self.line and not self.mm_per_px and any(grade.has_size_limit for grade in self.line.list_all_grades()):
            raise create_key_error("line", "a grade with a diameter limit requires 'mm_per_px'")
        return self


class StationSettings(Settings):
    """The settings of a running station, for which the identity and the source are mandatory."""

    site: TopicLevel
    station: TopicLevel
    source: SourceSettings

    @model_validator(mode="after")
    def _validate_line_source(self) -> Self:
        if self.line and self.is_stream:
            raise create_key_error(
                "source", "a line requires a camera with 'trigger: software' or 'hardware', or a source of still images"
            )
        if self.line and self.line.numbering == "station" and not self.has_hardware_trigger:
            raise create_key_error("line.numbering", "'station' requires a camera with 'trigger: hardware'")
        if self.line and isinstance(self.source, CameraSettings) and self.source.trigger_interval_s:
            raise create_key_error(
                "source.trigger_interval_s", "is not allowed on a line, where only the PLC triggers the camera"
            )
        return self

    @property
    def has_hardware_trigger(self) -> bool:
        return isinstance(self.source, CameraSettings) and self.source.trigger == "hardware"

    @property
    def is_batch_job(self) -> bool:
        """Whether the source is finite, so that the station exits instead of running as a service."""
        match self.source:
            case FolderSettings(loop=False) | VideoSettings(loop=False) | SimulatorSettings(scenes=int()):
                return True
        return False

    @property
    def is_stream(self) -> bool:
        """Whether the source delivers continuous video, as opposed to one still image per scene."""
        match self.source:
            case CameraSettings(trigger="free_run") | VideoSettings() | SimulatorSettings(layout="belt" | "raft"):
                return True
        return False
