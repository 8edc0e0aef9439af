"""Single images under any light profile, from a camera whose normal acquisition is suspended."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from leafwatch.capture.camera_parameters import CameraParameters, ParameterRange
from leafwatch.capture.genicam.camera import Camera, CameraError
from leafwatch.capture.genicam.configuration import (
    BALANCE_RATIO_ALIASES,
    EXPOSURE_ALIASES,
    GAIN_ALIASES,
    configure_exposure,
    configure_strobe,
)
from leafwatch.capture.light import LightController
from leafwatch.geometry import Image
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.profiles import LightProfile

FRAME_TIMEOUT_S = 3.0
MIN_SETTLE_MS = 100  # a dimmer that sends no response may not have applied the command yet


class CalibrationSession:
    def __init__(self, camera: Camera, light_controller: LightController, config: StationConfig) -> None:
        self._camera = camera
        self._light_controller = light_controller
        self._light_settings = config.settings.light
        self._uses_software_trigger = self._enable_software_trigger()

    def _enable_software_trigger(self) -> bool:
        """Fall back to free run, and return False, if the camera has no software trigger.

        With a trigger, no frame predates its settings and the strobe does not exceed its maximum rate.
        """
        node_map = self._camera.node_map
        if node_map.set_if_supported("TriggerMode", "On") and node_map.set_if_supported("TriggerSource", "Software"):
            return True
        node_map.set_if_supported("TriggerMode", "Off")
        return False

    def read_parameters(self) -> CameraParameters:
        return CameraParameters(
            camera_name=self._camera.name,
            exposure_us=self._read_range(EXPOSURE_ALIASES),
            gain_db=self._read_range(GAIN_ALIASES),
            balance_ratio=self._read_range(BALANCE_RATIO_ALIASES),
        )

    def _read_range(self, aliases: tuple[str, ...]) -> ParameterRange | None:
        name = self._camera.node_map.find_feature_name(aliases)
        if name is None:
            return None
        node = self._camera.node_map.get_node(name)
        return ParameterRange(node.min, node.max, node.value)

    def capture_image(self, profile: LightProfile | None = None) -> Image:
        """Apply `profile` and capture one image. With None, the camera and the light keep their current values."""
        if profile:
            configure_exposure(self._camera.node_map, profile)
            configure_strobe(self._camera.node_map, self._light_settings, profile)
            if self._light_controller.apply_profile(self._light_settings, profile):
                time.sleep(max(profile.settle_ms, MIN_SETTLE_MS) / 1000)
        self._camera.start_acquisition()
        try:
            if profile:
                self._fetch_image()  # a new exposure may take effect only from the second frame
            return self._fetch_image()
        finally:
            self._camera.stop_acquisition()

    def _fetch_image(self) -> Image:
        if self._uses_software_trigger:
            self._camera.send_software_trigger()
        frame = self._camera.fetch_frame(FRAME_TIMEOUT_S)
        if frame is None:
            raise CameraError(f"the camera sent no complete frame within {FRAME_TIMEOUT_S:g} s")
        return frame.image


@contextmanager
def open_calibration_session(
    camera: Camera, light_controller: LightController, config: StationConfig
) -> Iterator[CalibrationSession]:
    """Suspend acquisition. On exit, restore the camera's features and the light, and resume."""
    camera.stop_acquisition()
    try:
        with camera.node_map.open_transaction(commit=False):
            yield CalibrationSession(camera, light_controller, config)
    finally:
        try:
            if light_controller.apply_profile(config.settings.light, config.light):
                time.sleep(config.light.settle_ms / 1000)
        finally:
            camera.start_acquisition()
