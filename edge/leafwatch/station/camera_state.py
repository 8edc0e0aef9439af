"""The station's single record of whether its camera is available."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from leafwatch.capture.source import CameraStateChange


class CameraAvailability(Enum):
    UNKNOWN = auto()  # no source has reported a state; sources that are not cameras never do
    READY = auto()
    RESERVED = auto()  # in use by `calibrate` or `check`
    REOPENING = auto()  # it worked until a reload replaced the source, and the new source has not reported yet
    FAULTED = auto()


@dataclass(frozen=True)
class CameraState:
    availability: CameraAvailability = CameraAvailability.UNKNOWN
    fault: str | None = None

    @classmethod
    def from_change(cls, change: CameraStateChange) -> Self:
        if change.fault is not None:
            return cls(CameraAvailability.FAULTED, change.fault)
        return cls(CameraAvailability.RESERVED if change.is_reserved else CameraAvailability.READY)

    @property
    def is_ready(self) -> bool:
        return self.availability is CameraAvailability.READY

    @property
    def is_reserved(self) -> bool:
        return self.availability is CameraAvailability.RESERVED

    @property
    def is_faulted(self) -> bool:
        return self.availability is CameraAvailability.FAULTED

    @property
    def is_connected(self) -> bool:
        return self.is_ready or self.is_reserved

    @property
    def was_last_connected(self) -> bool:
        """Whether the latest report, from this source or a replaced one, had no fault."""
        return self.is_connected or self.availability is CameraAvailability.REOPENING
