"""A tool's access to the camera: through the running station's socket, or by opening the source itself."""

import socket
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection
from threading import Event

import numpy as np

from leafwatch.capture.camera_parameters import CameraParameters
from leafwatch.capture.light import open_light
from leafwatch.capture.source import Capture, Frame, Source
from leafwatch.control.protocol import ControlRequest, ControlResponse, Operation, StationReport, open_socket_address
from leafwatch.control.standalone_source import StandaloneSourceHost
from leafwatch.errors import LeafwatchError
from leafwatch.geometry import Image
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.profiles import LightProfile
from leafwatch.settings.schema import Settings

RESPONSE_TIMEOUT_S = 80.0  # a light may take a minute to settle


class ControlClient(Source):
    """As a `Source`, it yields the station's frames, and skips those that arrive while the consumer is busy."""

    def __init__(self, connected_socket: socket.socket) -> None:
        self._connection = Connection(connected_socket.detach())

    def close(self) -> None:
        self._connection.close()

    def get_status(self) -> StationReport:
        response, _ = self._send_request(Operation.GET_REPORT)
        assert response.status
        return StationReport(response.status, response.broker_error)

    def get_current_frame(self) -> Frame:
        _, frame = self._send_request(Operation.GET_CURRENT_FRAME)
        assert frame
        return frame

    def read_captures(self, stop: Event) -> Generator[Capture | None]:
        while not stop.is_set():
            _, frame = self._send_request(Operation.GET_NEXT_FRAME)
            yield frame

    @contextmanager
    def acquire_camera(self) -> Iterator[CameraParameters]:
        """The station inspects nothing until the block exits."""
        response, _ = self._send_request(Operation.ACQUIRE_CAMERA)
        assert response.camera_parameters
        try:
            yield response.camera_parameters
        finally:
            with suppress(LeafwatchError):
                self._send_request(Operation.RELEASE_CAMERA)

    def capture_image(self, light: LightProfile | None = None) -> Image:
        """Only inside `acquire_camera`. Without `light`, the camera and the dimmer keep their current values."""
        _, frame = self._send_request(Operation.CAPTURE_IMAGE, light.without_corrections() if light else None)
        assert frame
        return frame.image

    def _send_request(
        self, operation: Operation, light: LightProfile | None = None
    ) -> tuple[ControlResponse, Frame | None]:
        request = ControlRequest(operation=operation, light=light)
        try:
            self._connection.send_bytes(request.model_dump_json().encode())
            if not self._connection.poll(RESPONSE_TIMEOUT_S):
                raise LeafwatchError(f"the running station did not respond within {RESPONSE_TIMEOUT_S:g} s")
            response = ControlResponse.model_validate_json(self._connection.recv_bytes())
            if response.error:
                raise LeafwatchError(response.error)
            if response.shape is None:
                return response, None
            image = np.frombuffer(self._connection.recv_bytes(), np.uint8).reshape(response.shape)
        except (OSError, EOFError) as error:
            raise LeafwatchError("the running station closed the connection") from error
        return response, Frame(image, response.source, response.is_still)


def connect_to_station(settings: Settings) -> ControlClient | None:
    """Return None if no station is running on `settings.state_dir`."""
    with socket.socket(socket.AF_UNIX) as client_socket:
        try:
            with open_socket_address(settings.state_dir) as address:
                client_socket.connect(address)
        except PermissionError as error:
            message = f"state_dir {settings.state_dir} belongs to another user; run this with sudo"
            raise LeafwatchError(message) from error
        except OSError:
            return None
        return ControlClient(client_socket)


@contextmanager
def open_control_client(config: StationConfig) -> Iterator[ControlClient]:
    """Connect to the running station. If there is none, switch the light on and open the source in this process."""
    with ExitStack() as cleanup:
        client = connect_to_station(config.settings)
        if client is None:
            light = cleanup.enter_context(open_light(config.settings.light, config.light))
            host = cleanup.enter_context(closing(StandaloneSourceHost(config, light)))
            client = ControlClient(host.open_session())
        yield cleanup.enter_context(closing(client))
