"""Control of a ring light's serial dimmer. A strobe is a camera output: see `genicam.configuration`."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import serial

from leafwatch.errors import LeafwatchError
from leafwatch.settings.profiles import LightProfile
from leafwatch.settings.schema import LightSettings

RESPONSE_TIMEOUT_S = 1.0
GARDASOFT_PROMPT = b">"

log = logging.getLogger(__name__)


def set_brightness(settings: LightSettings, percent: float) -> None:
    """Send one dimmer command. The port is opened per command, so a reconnected USB adapter keeps working."""
    try:
        with serial.Serial(
            str(settings.port), settings.baud, timeout=RESPONSE_TIMEOUT_S, write_timeout=RESPONSE_TIMEOUT_S
        ) as port:
            if settings.protocol == "sa":  # this protocol has no response
                channel_letter = chr(ord("A") + settings.channel - 1)
                level = round(percent * 255 / 100)
                port.write(f"S{channel_letter}{level:04d}#".encode())
                port.flush()
                return
            port.write(f"RS{settings.channel},{percent:g}\r".encode())
            response = port.read_until(GARDASOFT_PROMPT)
    except (serial.SerialException, ValueError) as error:
        raise LeafwatchError(f"the dimmer on {settings.port}: {error}") from error
    if response.endswith(GARDASOFT_PROMPT) and b"Err" not in response:
        return
    if response:
        problem = f"responded {response.decode(errors='replace')!r}"
    else:
        problem = f"did not respond within {RESPONSE_TIMEOUT_S:g} s"
    raise LeafwatchError(f"the dimmer on {settings.port} {problem}; check its power, light.baud and light.protocol")


class _DimmerState(NamedTuple):
    settings: LightSettings
    brightness_percent: float


class LightController:
    """Tracks the dimmer's state and switches it off on `close`. Drivers other than `serial` count as off."""

    def __init__(self) -> None:
        self._state: _DimmerState | None = None
        self._lock = Lock()

    def apply_profile(self, settings: LightSettings, profile: LightProfile) -> bool:
        """Set the profile's brightness, and return whether the light changed."""
        requested = _DimmerState(settings, profile.brightness_percent) if settings.driver == "serial" else None
        with self._lock:
            previous = self._state
            if requested == previous:
                return False
            if requested:
                # The light may switch on even if the command fails, so `close` must know the channel.
                self._state = previous or _DimmerState(settings, 0)
                set_brightness(settings, requested.brightness_percent)
            self._state = requested
            if previous and (not requested or _identify_channel(previous.settings) != _identify_channel(settings)):
                _switch_off(previous.settings)
            return True

    def close(self) -> None:
        self.apply_profile(LightSettings(), LightProfile())


def _identify_channel(settings: LightSettings) -> tuple[Path | None, int]:
    device_path = settings.port.resolve() if settings.port else None
    return device_path, settings.channel


def _switch_off(settings: LightSettings) -> None:
    try:
        set_brightness(settings, 0)
    except LeafwatchError as error:
        log.warning("the light may still be on: %s", error)


@contextmanager
def open_light(settings: LightSettings, profile: LightProfile) -> Iterator[LightController]:
    """Switch the light on and wait for `profile.settle_ms`. It is switched off on exit, also after an exception."""
    with closing(LightController()) as controller:
        if controller.apply_profile(settings, profile):
            time.sleep(profile.settle_ms / 1000)
        yield controller
