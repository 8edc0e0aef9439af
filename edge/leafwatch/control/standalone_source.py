"""Serves the control protocol from a source opened in this process, when no station is running."""

import socket
from contextlib import closing, suppress
from threading import Event, Thread

from leafwatch.capture.factory import create_source
from leafwatch.capture.light import LightController
from leafwatch.capture.source import CameraStateChange, CaptureFailure, Frame
from leafwatch.control.frame_preview import FramePreview
from leafwatch.control.server import ControlSession
from leafwatch.errors import InputError, LeafwatchError
from leafwatch.settings.loader import StationConfig


class StandaloneSourceHost:
    """Reads the source as a station would, but inspects nothing."""

    def __init__(self, config: StationConfig, light: LightController) -> None:
        """Raises `InputError` if the first capture is a failure or a camera fault."""
        source = create_source(config)
        self._is_batch_job = config.settings.is_batch_job
        self._stop = Event()
        self._preview = FramePreview(light, config)
        self._preview.set_source(source, config)
        self._captures = source.read_captures(self._stop)
        try:
            self._read_first_capture()
        except BaseException:
            self._captures.close()
            raise
        self._thread = Thread(target=self._read_remaining_captures, name="standalone-source", daemon=True)
        self._thread.start()

    def open_session(self) -> socket.socket:
        """Return the client's end of a new control session."""
        client_socket, server_socket = socket.socketpair()
        session = ControlSession(server_socket, self._preview)
        Thread(target=session.run, name="control-session", daemon=True).start()
        return client_socket

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _read_first_capture(self) -> None:
        capture = next(filter(None, self._captures))
        match capture:
            case CameraStateChange(fault=str(fault)):
                raise InputError(fault)
            case CaptureFailure():
                raise InputError(f"{capture.source}: {capture.error}")
            case Frame():
                self._preview.publish_frame(capture)

    def _read_remaining_captures(self) -> None:
        with suppress(LeafwatchError), closing(self._captures):
            if self._is_batch_job:
                return  # the preview keeps the first frame
            for capture in self._captures:
                if isinstance(capture, Frame):
                    self._preview.publish_frame(capture)
