"""Debouncing of intermittent faults."""

SATURATION_TOLERANCE = 0.001  # absorbs the rounding error of repeated fractional steps


class HysteresisCounter:
    """A level between 0 and 1 that faulty samples raise and other samples lower."""

    def __init__(self, is_active: bool) -> None:
        self._level = 1.0 if is_active else 0.0

    def record_sample(self, is_faulty: bool, samples_to_saturate: int) -> None:
        """`samples_to_saturate` equal samples in a row move the level from one limit to the other."""
        step = 1 / samples_to_saturate
        if is_faulty:
            self._level = min(1.0, self._level + step)
        else:
            self._level = max(0.0, self._level - step)

    @property
    def state(self) -> bool | None:
        """True at level 1, False at level 0, and None in between."""
        if self._level > 1 - SATURATION_TOLERANCE:
            return True
        if self._level < SATURATION_TOLERANCE:
            return False
        return None
