"""The `Source` interface and the values that a source yields."""

import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from queue import Full, Queue
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from leafwatch.errors import CommandRejectedError
from leafwatch.geometry import Image
from leafwatch.settings.loader import StationConfig

if TYPE_CHECKING:
    from leafwatch.messages.commands import TriggerCommand

MAX_PENDING_TRIGGERS = 64
POLL_INTERVAL_S = 0.2


class TriggerRejectedError(CommandRejectedError):
    """The source did not accept a trigger, so no capture will refer to it."""


class SlotAddress(NamedTuple):
    """The slot at which a robot reports that it is positioned."""

    rack: str | None
    level: int | None
    slot: int | str


@dataclass(frozen=True, eq=False)
class Trigger:
    """A request for one frame, returned with its capture. Compared by identity, since callers may reuse an `id`."""

    id: str
    slot_address: SlotAddress | None = None
    fired: Event = field(default_factory=Event, repr=False)  # set once the trigger has been sent to the camera

    @classmethod
    def from_command(cls, command: TriggerCommand) -> Trigger:
        if command.slot is None:
            return cls(command.id)
        return cls(command.id, SlotAddress(command.rack, command.level, command.slot))


@dataclass(frozen=True)
class Frame:
    """An image with its origin and capture time.

    Attributes:
        source: File name, or camera name and frame number.
        is_still: True for an independent scene, False for one frame of a continuous stream.
        timestamp_s: Capture time on the monotonic clock.
        timestamp_uncertainty_s: The exposure may precede `timestamp_s` by this much, because the camera is polled.
        time: Capture time on the wall clock.
    """

    image: Image = field(repr=False)
    source: str
    is_still: bool
    trigger: Trigger | None = None
    timestamp_s: float = field(default_factory=time.monotonic)
    timestamp_uncertainty_s: float = 0
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    def without_image(self) -> Frame:
        """Return a copy that keeps the image's shape but not its pixel buffer, for long-lived references."""
        return replace(self, image=np.broadcast_to(np.uint8(0), self.image.shape))


@dataclass(frozen=True)
class CaptureFailure:
    """An expected frame that is missing: a corrupt file, or a trigger that produced no frame."""

    source: str
    error: str
    trigger: Trigger | None = None


@dataclass(frozen=True)
class CameraStateChange:
    """The camera connected, disconnected or was reserved."""

    fault: str | None  # None while the camera is connected
    is_reserved: bool = False  # by `leafwatch calibrate` or `leafwatch check`


Capture = Frame | CaptureFailure | CameraStateChange


class TriggerQueue(Queue[Trigger]):
    def __init__(self) -> None:
        super().__init__(MAX_PENDING_TRIGGERS)

    def submit_trigger(self, trigger: Trigger) -> None:
        """Enqueue without blocking. Raises `TriggerRejectedError` if the queue is full."""
        try:
            self.put_nowait(trigger)
        except Full:
            raise TriggerRejectedError(f"{MAX_PENDING_TRIGGERS} triggers are already waiting") from None


def yield_idle_ticks(stop: Event, duration_s: float) -> Generator[None]:
    """Sleep for `duration_s` or until `stop` is set, yielding None at least every `POLL_INTERVAL_S`."""
    deadline_s = time.monotonic() + duration_s
    while True:
        remaining_s = deadline_s - time.monotonic()
        if remaining_s <= 0 or stop.wait(min(remaining_s, POLL_INTERVAL_S)):
            return
        yield None


class Source(ABC):
    capture_count: int | None = None  # None if unknown or unbounded
    dropped_frame_count: int = 0

    @abstractmethod
    def read_captures(self, stop: Event) -> Generator[Capture | None]:
        """Yield captures until the source is exhausted or `stop` is set.

        An idle source yields None every `POLL_INTERVAL_S`, so that the consumer can run its periodic work.
        """

    def reconfigure(self, config: StationConfig) -> None:  # noqa: B027
        """Apply the settings that can change without reopening the source, such as exposure. Thread-safe."""

    def set_max_frame_timeout(self, timeout_s: float | None) -> None:  # noqa: B027
        """Limit how long a camera waits for a frame, not counting the exposure time. None restores the default."""

    @property
    def is_stalled(self) -> bool:
        """Whether the source's background thread has stopped making progress."""
        return False

    def submit_trigger(self, trigger: Trigger) -> None:
        """Request one frame.

        Raises:
            TriggerRejectedError: The source has no software trigger, or its trigger queue is full.
        """
        raise TriggerRejectedError("only a camera with 'trigger: software' accepts triggers")
