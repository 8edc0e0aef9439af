"""A camera's adjustable parameters as plain values, usable without importing harvesters."""

from typing import NamedTuple


class ParameterRange(NamedTuple):
    minimum: float
    maximum: float
    current: float

    def clamp(self, value: float) -> float:
        return min(self.maximum, max(self.minimum, value))


class CameraParameters(NamedTuple):
    """A range is None if the camera does not have that parameter."""

    camera_name: str
    exposure_us: ParameterRange | None
    gain_db: ParameterRange | None
    balance_ratio: ParameterRange | None
