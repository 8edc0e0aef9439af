"""Discovery of a GenICam camera and one connection to it, through harvesters."""

import ctypes
import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from genicam import genapi, gentl
from harvesters.core import Callback, Harvester, ParameterKey, ParameterSet

from leafwatch.capture.genicam.configuration import configure_camera, configure_strobe, switch_strobe
from leafwatch.capture.genicam.node_map import NodeMap
from leafwatch.capture.genicam.pixel_formats import convert_to_rgb
from leafwatch.errors import LeafwatchError, SettingsError
from leafwatch.geometry import Image
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.schema import CameraSettings

BUFFER_COUNT = 8
FETCH_TIMEOUT_S = 2e-5
ACTIVE_POLL_INTERVAL_S = 0.005
IDLE_POLL_INTERVAL_S = 0.016
IDLE_THRESHOLD_S = 2.0  # since the last frame or software trigger

log = logging.getLogger(__name__)
logging.getLogger("harvesters").setLevel(logging.CRITICAL)  # it logs a traceback for each error that it also raises


class CameraError(LeafwatchError):
    """The camera was not found or has stopped responding."""


# The exceptions of gentl and genapi have no common base class.
CAMERA_ERRORS = (CameraError, gentl.GenericException, genapi.GenericException)


def format_camera_error(error: Exception) -> str:
    """Return the message without the source file and line that genicam appends."""
    return str(error).split(" : ")[0]


class CameraFrame(NamedTuple):
    frame_id: int  # the camera's own counter
    image: Image


class _EventCounter(Callback):  # type: ignore[misc]
    count = 0

    def emit(self, context: object = None) -> None:
        self.count += 1


class Camera:
    def __init__(self, acquirer: Any, name: str) -> None:
        self.name = name
        self.node_map = NodeMap(acquirer.remote_device.node_map)
        self.last_empty_poll_s = time.monotonic()  # lower bound for the arrival time of the next frame
        self._acquirer = acquirer
        self._incomplete_buffers = _EventCounter()
        self._last_activity_s = -math.inf
        acquirer.add_callback(acquirer.Events.INCOMPLETE_BUFFER, self._incomplete_buffers)

    @property
    def incomplete_frame_count(self) -> int:
        return self._incomplete_buffers.count

    def fetch_frame(self, timeout_s: float) -> CameraFrame | None:
        """Wait for the next frame. Return None after `timeout_s`, or immediately after an incomplete frame."""
        buffer = self._poll_buffer(timeout_s)
        if buffer is None:
            return None
        with buffer:
            component = buffer.payload.components[0]
            image = convert_to_rgb(component.data, component.width, component.height, component.data_format)
            return CameraFrame(buffer.module.frame_id, image)

    def _poll_buffer(self, timeout_s: float) -> Any:
        """Poll and sleep in Python, because genicam holds the GIL while it blocks, which would stall inspection."""
        initial_incomplete_count = self.incomplete_frame_count
        deadline_s = time.monotonic() + timeout_s
        while True:
            poll_time_s = time.monotonic()
            buffer = self._acquirer.try_fetch(timeout=FETCH_TIMEOUT_S)
            if buffer is not None:
                self._last_activity_s = poll_time_s
                return buffer
            self.last_empty_poll_s = poll_time_s
            if self.incomplete_frame_count > initial_incomplete_count or time.monotonic() > deadline_s:
                return None
            is_idle = poll_time_s - self._last_activity_s > IDLE_THRESHOLD_S
            time.sleep(IDLE_POLL_INTERVAL_S if is_idle else ACTIVE_POLL_INTERVAL_S)

    def start_acquisition(self) -> None:
        self._acquirer.start()

    def stop_acquisition(self) -> None:
        """Stop, and discard all buffered frames."""
        self._acquirer.stop()

    def send_software_trigger(self) -> None:
        self._last_activity_s = time.monotonic()
        self.node_map.get_node("TriggerSoftware").execute()

    def check_connection(self) -> None:
        """Read a register past the cache: only that distinguishes a disconnected camera from an untriggered one."""
        self.node_map.get_node("Width").get_value(False, True)


def find_producers(settings: CameraSettings) -> list[Path]:
    """Return the GenTL producer files: `settings.producer`, or else those on GENICAM_GENTL64_PATH."""
    if settings.producer:
        try:
            ctypes.CDLL(str(settings.producer.absolute()))  # harvesters would only report that there is no camera
        except OSError as error:
            raise SettingsError(f"source.producer cannot be loaded: {error}") from error
        return [settings.producer]
    directories = filter(None, os.environ.get("GENICAM_GENTL64_PATH", "").split(os.pathsep))
    producer_paths = [path for directory in directories for path in sorted(Path(directory).glob("*.cti"))]
    if not producer_paths:
        raise SettingsError("no GenTL producer: set source.producer to the vendor's .cti file, or GENICAM_GENTL64_PATH")
    return producer_paths


@contextmanager
def connect_camera(settings: CameraSettings, config: StationConfig, producer_paths: list[Path]) -> Iterator[Camera]:
    """Open and configure the camera, and start acquisition.

    Do not call this on the main thread: there, harvesters installs its own SIGINT handler.
    """
    with ExitStack() as teardown:
        harvester = Harvester()
        teardown.callback(_run_teardown_step, harvester.reset)
        for path in producer_paths:
            harvester.add_file(str(path))
        harvester.update()
        device = _select_device(harvester.device_info_list, settings.serial, settings.model or config.camera.model)
        options = {
            ParameterKey.NUM_BUFFERS_FOR_FETCH_CALL: BUFFER_COUNT,
            ParameterKey.TIMEOUT_PERIOD_ON_UPDATE_EVENT_DATA_CALL: 0,
            ParameterKey.ENABLE_AUTO_CHUNK_DATA_UPDATE: False,
        }
        acquirer = harvester.create(device, config=ParameterSet(options))
        teardown.callback(_run_teardown_step, acquirer.destroy)
        camera = Camera(acquirer, _format_device_name(device))
        configure_camera(camera.node_map, settings, config)
        light_settings = config.settings.light
        if light_settings.driver == "strobe":
            disable_strobe = partial(switch_strobe, camera.node_map, light_settings.line, enabled=False)
            teardown.callback(_run_teardown_step, disable_strobe)
            configure_strobe(camera.node_map, light_settings, config.light)
            time.sleep(config.light.settle_ms / 1000)
        teardown.callback(_run_teardown_step, camera.stop_acquisition)
        camera.start_acquisition()
        yield camera


def _run_teardown_step(step: Callable[[], object]) -> None:
    """Suppress camera errors: after a disconnect any step may fail, and the remaining steps must still run."""
    try:
        step()
    except (*CAMERA_ERRORS, SettingsError) as error:
        log.debug("error while closing the camera: %s", error)


def _format_device_name(device: Any) -> str:
    return f"{device.property_dict['model']} {device.property_dict['serial_number']}"


def _matches_device(device: Any, serial: str | None, model: str | None) -> bool:
    """`serial` takes precedence. `model` is a prefix, so that it matches variants such as the MER-125-30GC-P."""
    if serial:
        return bool(device.property_dict["serial_number"] == serial)
    device_model: str = device.property_dict["model"] or ""
    return device_model.casefold().startswith((model or "").casefold())


def _select_device(devices: list[Any], serial: str | None, model: str | None) -> Any:
    matching_devices = [device for device in devices if _matches_device(device, serial, model)]
    matching_names = [_format_device_name(device) for device in matching_devices]
    if len(set(matching_names)) > 1:
        raise SettingsError(f"several cameras match; set source.serial to one of: {', '.join(matching_names)}")
    if matching_devices:
        return matching_devices[0]
    criterion = ""
    if serial:
        criterion = f" with serial {serial}"
    elif model:
        criterion = f" of model {model}"
    available_names = ", ".join(map(_format_device_name, devices)) or "none"
    raise CameraError(f"no camera{criterion} found; available cameras: {available_names}")
