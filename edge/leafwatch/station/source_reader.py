"""Reads the captures of one source, one at a time."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from threading import Event

from leafwatch.capture.factory import create_source
from leafwatch.capture.source import Capture, CaptureFailure, Frame, Source
from leafwatch.capture.triggered_playback import TriggeredPlaybackSource
from leafwatch.progress import track_progress
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.schema import CameraSettings

log = logging.getLogger(__name__)


class SourceReader:
    def __init__(self, config: StationConfig, source_override: Source | None = None) -> None:
        """Nothing is captured, and no camera is connected, before the first `read_capture`."""
        self.source = source_override or create_source(config)
        if _has_plc(config) and not isinstance(config.settings.source, CameraSettings):
            log.warning("the source is not a camera, so the results sent to the PLC do not describe the belt")
            self.source = TriggeredPlaybackSource(self.source)
        self._source_key = _get_source_key(config)
        self._stop = Event()
        self._captures = self._generate_captures()
        self._is_reusable = True
        self.is_exhausted = False

    def is_compatible_with(self, config: StationConfig) -> bool:
        """Whether this source can stay open under `config`. One that has failed or been stopped cannot."""
        return self._is_reusable and _get_source_key(config) == self._source_key

    def read_capture(self) -> Capture | None:
        """Return None if nothing arrived within the source's poll interval, or if the source is exhausted."""
        try:
            return next(self._captures)
        except StopIteration:
            self.is_exhausted = True
            return None
        except Exception:
            self._is_reusable = False
            raise

    def stop_and_drain(self) -> Iterator[Frame | CaptureFailure]:
        """Stop the source, and return the frames that it still holds and the failures of its pending triggers."""
        self._is_reusable = False
        self._stop.set()
        return (capture for capture in self._captures if isinstance(capture, Frame | CaptureFailure))

    def close(self) -> None:
        self._captures.close()

    def _generate_captures(self) -> Generator[Capture | None]:
        with closing(self.source.read_captures(self._stop)) as captures:
            if self.source.capture_count:
                yield from track_progress(captures, "inspecting", self.source.capture_count)
            else:
                yield from captures


def _has_plc(config: StationConfig) -> bool:
    line = config.settings.line
    return line is not None and line.modbus is not None


def _get_source_key(config: StationConfig) -> object:
    """Return the settings that an open source cannot change."""
    settings = config.settings
    if isinstance(settings.source, CameraSettings):
        strobe_line = settings.light.line if settings.light.driver == "strobe" else None
        return settings.source, config.camera, strobe_line
    return settings.source, _has_plc(config)
