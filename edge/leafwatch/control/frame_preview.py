"""Gives control sessions the latest frame of a source, or exclusive use of its camera."""

import time
from collections.abc import Callable
from threading import Condition
from typing import TYPE_CHECKING

from leafwatch.capture.light import LightController
from leafwatch.capture.source import Frame, Source
from leafwatch.errors import LeafwatchError
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.schema import CameraSettings

if TYPE_CHECKING:  # harvesters is slow to import
    from leafwatch.capture.genicam.calibration_session import CalibrationSession

MAX_FRAME_AGE_S = 3.0  # if the latest frame is older, a triggered camera is acquired to capture one


class FramePreview:
    """Every method is thread-safe."""

    def __init__(self, light: LightController, config: StationConfig) -> None:
        self._light = light
        self._changed = Condition()
        self._config = config
        self._source: Source | None = None
        self._latest_frame: Frame | None = None

    @property
    def latest_frame(self) -> Frame | None:
        with self._changed:
            return self._latest_frame

    def set_source(self, source: Source, config: StationConfig) -> None:
        with self._changed:
            self._source = source
            self._config = config

    def publish_frame(self, frame: Frame) -> None:
        with self._changed:
            self._latest_frame = frame
            self._changed.notify_all()

    def wait_for_frame(self, previous_frame: Frame | None, timeout_s: float) -> Frame | None:
        """Return the latest frame once it is not `previous_frame`, or None after `timeout_s`."""
        with self._changed:
            has_new_frame = self._changed.wait_for(lambda: self._latest_frame is not previous_frame, timeout_s)
            return self._latest_frame if has_new_frame else None

    def get_current_frame(self) -> Frame:
        """Return a recent frame. The camera is acquired only if it is triggered and idle."""
        with self._changed:
            settings = self._config.settings
            frame = self._latest_frame
        is_camera = isinstance(settings.source, CameraSettings)
        if frame and (not is_camera or time.monotonic() - frame.timestamp_s < MAX_FRAME_AGE_S):
            return frame
        if is_camera and not settings.is_stream:
            return self._capture_frame()
        frame = self.wait_for_frame(frame, MAX_FRAME_AGE_S)
        if frame is None:
            raise LeafwatchError(f"the source delivered no frame within {MAX_FRAME_AGE_S:g} s")
        return frame

    def acquire_camera(self, use_camera: Callable[[CalibrationSession, Callable[[], bool]], None]) -> None:
        """Run `use_camera` on the camera's thread. It must poll its second argument, and return once that is false."""
        from leafwatch.capture.genicam.calibration_session import open_calibration_session
        from leafwatch.capture.genicam.camera import CAMERA_ERRORS, Camera, format_camera_error
        from leafwatch.capture.genicam.source import CameraSource

        def run_session(camera: Camera, should_continue: Callable[[], bool]) -> None:
            with self._changed:
                config = self._config
            with open_calibration_session(camera, self._light, config) as session:
                use_camera(session, should_continue)

        with self._changed:
            source = self._source
        if not isinstance(source, CameraSource):
            raise LeafwatchError("this needs a camera, but source.kind is not 'genicam'")
        try:
            source.acquire_camera(run_session)
        except CAMERA_ERRORS as error:
            raise LeafwatchError(format_camera_error(error)) from error

    def _capture_frame(self) -> Frame:
        frames: list[Frame] = []

        def capture_once(session: CalibrationSession, _should_continue: Callable[[], bool]) -> None:
            frames.append(Frame(session.capture_image(), session.read_parameters().camera_name, is_still=True))

        self.acquire_camera(capture_once)
        return frames[0]
