"""Settings of a patrol robot: the source of its position, and the mounting of its camera."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from leafwatch.settings.fields import ExistingFile, OneOrMore, Section
from leafwatch.settings.mqtt import MqttSettings

Side = Literal["left", "right"]


def _validate_topic_filter(topic: str) -> str:
    levels = topic.split("/")
    has_partial_wildcard = any(len(level) > 1 and set(level) & set("+#") for level in levels)
    if has_partial_wildcard or "#" in levels[:-1] or not topic.isprintable():
        raise ValueError("expected an MQTT topic filter: + and # must each fill a whole level, and # must be last")
    return topic


TopicFilter = Annotated[str, Field(min_length=1, max_length=500), AfterValidator(_validate_topic_filter)]


class PositionSettings(Section):
    topic: OneOrMore[TopicFilter] = Field(min_length=1)
    mqtt: MqttSettings | None = None
    stale_s: float = Field(default=1, gt=0, le=60)
    late_s: float = Field(default=2, gt=0, le=10)
    latency_s: float = Field(default=0, ge=0, le=10)
    use_timestamps: bool = True
    heading_deg: float | None = Field(default=None, ge=-360, le=360)


class MountSettings(Section):
    ahead_m: float = Field(default=0, ge=-10, le=10)
    reach_m: float = Field(default=0, ge=0, le=10)
    side: Side = "left"
    level: int | None = Field(default=None, ge=1)
    forward_in_image: Literal["right", "left", "up", "down"] = Field(default="right", alias="forward_in_picture")
    turns_with_side: bool = True


class PatrolSettings(Section):
    layout: ExistingFile
    position: PositionSettings | None = None
    camera: MountSettings = Field(default_factory=MountSettings)
    starts: Literal["by_itself", "on_command"] = "by_itself"
    idle_s: float = Field(default=1800, ge=1, le=1_000_000)
