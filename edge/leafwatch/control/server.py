"""The station's side of the control socket."""

import logging
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import BoundedSemaphore, Thread
from typing import TYPE_CHECKING

from leafwatch.capture.source import POLL_INTERVAL_S, Frame
from leafwatch.control.frame_preview import FramePreview
from leafwatch.control.protocol import (
    SOCKET_FILE_NAME,
    ControlRequest,
    ControlResponse,
    Operation,
    StationReport,
    open_socket_address,
)
from leafwatch.errors import LeafwatchError

if TYPE_CHECKING:  # harvesters is slow to import
    from leafwatch.capture.genicam.calibration_session import CalibrationSession

MAX_REQUEST_BYTES = 1_000_000
MAX_CLIENT_COUNT = 8
RESERVATION_IDLE_TIMEOUT_S = 15.0  # a client that hangs must not keep the camera
SEND_TIMEOUT_S = 5
RESERVATION_ENDED_MESSAGE = "the station has ended the camera reservation"

log = logging.getLogger(__name__)


class ControlServer:
    """Accepts clients on a Unix socket that only the station's user and root can open."""

    def __init__(self, state_directory: Path, preview: FramePreview, get_report: Callable[[], StationReport]) -> None:
        self._socket_path = state_directory / SOCKET_FILE_NAME
        self._preview = preview
        self._get_report = get_report
        self._listener = socket.socket(socket.AF_UNIX)
        self._client_slots = BoundedSemaphore(MAX_CLIENT_COUNT)
        try:
            self._socket_path.unlink(missing_ok=True)
            with open_socket_address(state_directory) as address:
                self._listener.bind(address)
            self._socket_path.chmod(0o600)
            self._listener.listen()
            Thread(target=self._accept_clients, name="control", daemon=True).start()
        except OSError as error:
            log.warning("`calibrate` and `check` cannot reach this station: %s: %s", self._socket_path, error.strerror)

    def close(self) -> None:
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._socket_path.unlink()

    def _accept_clients(self) -> None:
        with suppress(OSError):
            while self._client_slots.acquire():
                client_socket, _ = self._listener.accept()
                Thread(target=self._serve_client, args=(client_socket,), name="control-session", daemon=True).start()

    def _serve_client(self, client_socket: socket.socket) -> None:
        try:
            ControlSession(client_socket, self._preview, self._get_report).run()
        finally:
            self._client_slots.release()


class ControlSession:
    """Answers the requests of one client until it disconnects or sends an invalid message."""

    def __init__(
        self,
        client_socket: socket.socket,
        preview: FramePreview,
        get_report: Callable[[], StationReport] | None = None,
    ) -> None:
        client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", SEND_TIMEOUT_S, 0))
        self._connection = Connection(client_socket.detach())
        self._preview = preview
        self._get_report = get_report
        self._last_sent_frame = preview.latest_frame

    def run(self) -> None:
        with suppress(OSError, EOFError, ValueError), self._connection:
            while True:
                try:
                    self._handle_request(self._receive_request())
                except LeafwatchError as error:
                    self._send_response(ControlResponse(error=str(error)))

    def _handle_request(self, request: ControlRequest) -> None:
        match request.operation:
            case Operation.GET_REPORT if self._get_report:
                report = self._get_report()
                self._send_response(ControlResponse(status=report.status, broker_error=report.broker_error))
            case Operation.GET_NEXT_FRAME:
                self._send_next_frame()
            case Operation.GET_CURRENT_FRAME:
                self._send_frame(self._preview.get_current_frame())
            case Operation.ACQUIRE_CAMERA:
                self._preview.acquire_camera(self._serve_reservation)
                self._send_response(ControlResponse())  # answers the request that ended the reservation
            case Operation.CAPTURE_IMAGE:
                raise LeafwatchError(RESERVATION_ENDED_MESSAGE)
            case _:
                self._send_response(ControlResponse())

    def _send_next_frame(self) -> None:
        frame = self._preview.wait_for_frame(self._last_sent_frame, POLL_INTERVAL_S)
        if frame is None:
            self._send_response(ControlResponse())
        else:
            self._last_sent_frame = frame
            self._send_frame(frame)

    def _serve_reservation(self, session: CalibrationSession, should_continue: Callable[[], bool]) -> None:
        """Runs on the camera's thread, until a request other than `CAPTURE_IMAGE` arrives."""
        self._send_response(ControlResponse(camera_parameters=session.read_parameters()))
        last_activity_s = time.monotonic()
        while should_continue() and time.monotonic() - last_activity_s < RESERVATION_IDLE_TIMEOUT_S:
            if not self._connection.poll(POLL_INTERVAL_S / 4):
                continue
            request = self._receive_request()
            if request.operation is not Operation.CAPTURE_IMAGE:
                return
            self._send_frame(Frame(session.capture_image(request.light), "", is_still=True))
            last_activity_s = time.monotonic()
        raise LeafwatchError(RESERVATION_ENDED_MESSAGE)

    def _receive_request(self) -> ControlRequest:
        return ControlRequest.model_validate_json(self._connection.recv_bytes(MAX_REQUEST_BYTES))

    def _send_response(self, response: ControlResponse) -> None:
        self._connection.send_bytes(response.model_dump_json().encode())

    def _send_frame(self, frame: Frame) -> None:
        height, width, channel_count = frame.image.shape
        shape = (height, width, channel_count)
        self._send_response(ControlResponse(shape=shape, source=frame.source, is_still=frame.is_still))
        self._connection.send_bytes(frame.image.tobytes())
