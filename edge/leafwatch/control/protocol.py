"""The messages and the address of the control socket.

Each request and each response is one JSON message. A response with a `shape` is followed by a message with the pixels.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from leafwatch.capture.camera_parameters import CameraParameters
from leafwatch.messages.events import Message, Status
from leafwatch.settings.profiles import LightProfile

SOCKET_FILE_NAME = "control.sock"


class Operation(StrEnum):
    GET_REPORT = auto()
    GET_NEXT_FRAME = auto()
    GET_CURRENT_FRAME = auto()
    ACQUIRE_CAMERA = auto()
    CAPTURE_IMAGE = auto()
    RELEASE_CAMERA = auto()


class StationReport(NamedTuple):
    status: Status
    broker_error: str | None


class ControlRequest(Message):
    operation: Operation
    light: LightProfile | None = None


class ControlResponse(Message):
    error: str | None = None
    status: Status | None = None
    broker_error: str | None = None
    camera_parameters: CameraParameters | None = None
    shape: tuple[int, int, int] | None = None
    source: str = ""
    is_still: bool = True


@contextmanager
def open_socket_address(state_directory: Path) -> Iterator[str]:
    """Yield a path through the directory's file descriptor, since a socket path is limited to 107 bytes."""
    descriptor = os.open(state_directory, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_FILE_NAME}"
    finally:
        os.close(descriptor)
