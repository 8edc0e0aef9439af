"""Parses and validates MQTT messages. Every topic and payload is untrusted input."""

import io
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from PIL import Image
from pydantic import ValidationError

from leafwatch.errors import escape_unprintable, format_validation_error
from leafwatch.messages.events import EVENT_ADAPTER, BaseEvent, Status

MAX_JSON_BYTES = 5_000_000
MAX_IMAGE_BYTES = 20_000_000
MAX_IMAGE_PIXELS = 100_000_000
MAX_NAME_LENGTH = 200
MAX_NUMBER = 2**53  # larger integers are not exact as doubles
MAX_EXCERPT_BYTES = 500
MIN_TIME = datetime(1960, 1, 1, tzinfo=UTC)
MAX_TIME = datetime(2200, 1, 1, tzinfo=UTC)
NAME_FIELDS = ("id", "stream", "plant_id", "gone_plant_id", "evidence", "rack", "slot", "zone", "label", "grade")
TIME_FIELDS = ("time", "started", "first_seen")
JPEG_END_MARKER = b"\xff\xd9"
# A fast filter: only a payload that matches is parsed a second time to check the range of its numbers.
POSSIBLY_LARGE_NUMBER = re.compile(r"[:,\[]\s*-?(?:NaN|Infinity|\d{16}|[\d.]+[eE]\+?\d)")
ESCAPED_NUL = re.compile(r"(\\\\)|\\u0000")


class Sender(NamedTuple):
    site: str
    station: str


class UnknownEvent(BaseEvent):
    """An event of a type from a later station version. It is stored, so that it leaves no gap in `seq`."""

    type: str


@dataclass(frozen=True)
class EventMessage:
    sender: Sender
    type: str
    event: BaseEvent
    payload: str


@dataclass(frozen=True)
class StatusMessage:
    sender: Sender
    status: Status
    is_retained: bool


@dataclass(frozen=True)
class ImageMessage:
    sender: Sender
    name: str
    jpeg: bytes
    width: int
    height: int


@dataclass(frozen=True)
class RejectedMessage:
    topic: str
    reason: str
    size_bytes: int
    excerpt: str

    @classmethod
    def from_payload(cls, topic: str, payload: bytes, reason: str) -> RejectedMessage:
        return cls(
            topic=escape_unprintable(topic[:MAX_EXCERPT_BYTES]),
            reason=escape_unprintable(reason),
            size_bytes=len(payload),
            excerpt=escape_unprintable(payload[:MAX_EXCERPT_BYTES].decode(errors="replace")),
        )


ParsedMessage = EventMessage | StatusMessage | ImageMessage | RejectedMessage


def parse_message(topic: str, payload: bytes, is_retained: bool = False) -> ParsedMessage | None:
    """Return a RejectedMessage for invalid input, and None for a status that has nothing to store."""
    try:
        return _parse_or_raise(topic, payload, is_retained)
    except ValidationError as error:
        return RejectedMessage.from_payload(topic, payload, format_validation_error(error))
    except ValueError as error:
        return RejectedMessage.from_payload(topic, payload, str(error))


def parse_event(text: str) -> BaseEvent:
    text = _replace_nul_escapes(text)
    try:
        return EVENT_ADAPTER.validate_json(text, strict=True)
    except ValidationError as error:
        if error.errors()[0]["type"] != "union_tag_invalid":
            raise
    return UnknownEvent.model_validate_json(text, strict=True)


def _parse_or_raise(topic: str, payload: bytes, is_retained: bool) -> ParsedMessage | None:
    _, site, station, kind, *subtopics = topic.split("/")
    sender = Sender(site, station)
    max_bytes = MAX_IMAGE_BYTES if kind == "evidence" else MAX_JSON_BYTES
    if len(payload) > max_bytes:
        raise ValueError(f"the payload has {len(payload)} bytes, over the limit of {max_bytes // 10**6} MB")
    for topic_level in (site, station, *subtopics):
        if len(topic_level) > MAX_NAME_LENGTH:
            raise ValueError(f"a topic level has length {len(topic_level)}; the limit is {MAX_NAME_LENGTH} characters")

    if kind == "evidence":
        width, height = _read_jpeg_size(payload)
        return ImageMessage(sender, subtopics[0], payload, width, height)

    text = payload.decode()
    if kind == "status":
        if not text:  # an empty payload only clears the retained status
            return None
        status = Status.model_validate_json(_replace_nul_escapes(text), strict=True)
        _validate_fields(status, text, sender)
        # `leafwatch check` probes the broker with a status that has no stream.
        return StatusMessage(sender, status, is_retained) if status.stream else None

    event = parse_event(text)
    _validate_fields(event, text, sender)
    event_type = vars(event)["type"]
    if subtopics != [event_type]:
        raise ValueError(f"the event type '{event_type[:MAX_NAME_LENGTH]}' does not match the topic")
    return EventMessage(sender, event_type, event, text)


def _validate_fields(message: BaseEvent | Status, text: str, sender: Sender) -> None:
    if (message.site, message.station) != sender:
        raise ValueError(f"site and station do not match the topic's {sender.site}/{sender.station}")
    fields = vars(message)
    for field_name in NAME_FIELDS:
        value = fields.get(field_name)
        if type(value) is str and len(value) > MAX_NAME_LENGTH:
            raise ValueError(f"{field_name} has length {len(value)}; the limit is {MAX_NAME_LENGTH} characters")
    for field_name in TIME_FIELDS:
        time = fields.get(field_name)
        if time is None:
            continue
        if time.tzinfo is None:
            raise ValueError(f"{field_name} {time.isoformat()} has no time zone")
        if not MIN_TIME < time < MAX_TIME:
            raise ValueError(f"{field_name} {time.isoformat()} is not between {MIN_TIME.year} and {MAX_TIME.year}")
    if POSSIBLY_LARGE_NUMBER.search(text):
        json.loads(text, parse_int=_validate_number, parse_float=_validate_number, parse_constant=_validate_number)


def _validate_number(literal: str) -> None:
    number = float(literal)
    if not abs(number) < MAX_NUMBER:  # also true for NaN
        raise ValueError(f"the number {number:g} is out of range; its magnitude must be below 2**53")


def _read_jpeg_size(jpeg: bytes) -> tuple[int, int]:
    try:
        with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as image:
            width, height = image.size
    except OSError, Image.DecompressionBombError:
        raise ValueError("the payload is not a JPEG image, or has too many pixels to decode") from None
    if width * height > MAX_IMAGE_PIXELS:
        raise ValueError(f"the image is {width}x{height}, over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels")
    if not jpeg.endswith(JPEG_END_MARKER):
        raise ValueError("the JPEG is truncated: it has no end-of-image marker")
    return width, height


def _replace_nul_escapes(text: str) -> str:
    """Replace NUL with U+FFFD. PostgreSQL text cannot hold NUL, and a robot may put any character in a trigger id."""
    if r"\u0000" not in text:
        return text
    return ESCAPED_NUL.sub(lambda match: match[1] or r"\ufffd", text)
