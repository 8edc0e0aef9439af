"""Applies the station's settings, camera profile and light profile to a camera's features."""

import logging

from leafwatch.capture.genicam.node_map import NodeMap
from leafwatch.capture.genicam.pixel_formats import PIXEL_FORMATS
from leafwatch.errors import SettingsError, format_suggestion
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.profiles import LIGHT_FEATURE_PREFIXES, LightProfile
from leafwatch.settings.schema import CameraSettings, LightSettings

EXPOSURE_ALIASES = ("ExposureTime", "ExposureTimeAbs")
GAIN_ALIASES = ("Gain",)
BALANCE_RATIO_ALIASES = ("BalanceRatio", "BalanceRatioAbs")
FRAME_RATE_ALIASES = ("AcquisitionFrameRate", "AcquisitionFrameRateAbs")

log = logging.getLogger(__name__)


def configure_camera(node_map: NodeMap, settings: CameraSettings, config: StationConfig) -> None:
    """Set all features before acquisition starts. `settings.features` come last, so they override the profiles."""
    node_map.set_if_supported("AcquisitionMode", "Continuous")
    _select_pixel_format(node_map, settings.pixel_format)
    for name, value in config.camera.features.items():
        node_map.set_or_warn((name,), value)
    _configure_trigger(node_map, settings)
    frame_rate = settings.frame_rate or config.camera.frame_rate
    if frame_rate and settings.trigger == "free_run":
        node_map.set_if_supported("AcquisitionFrameRateMode", "On")
        node_map.set_if_supported("AcquisitionFrameRateEnable", "1")
        node_map.set_or_warn(FRAME_RATE_ALIASES, frame_rate)
    configure_exposure(node_map, config.light)
    for name, value in settings.features.items():
        node_map.set_value(name, value)


def update_light_profile(node_map: NodeMap, settings: CameraSettings, config: StationConfig) -> None:
    """Apply `config.light` during acquisition. If the camera rejects a value, all changes are rolled back."""
    with node_map.open_transaction(commit=True):
        configure_exposure(node_map, config.light)
        for name, value in settings.features.items():
            if name.startswith(LIGHT_FEATURE_PREFIXES):
                node_map.set_value(name, value)
        configure_strobe(node_map, config.settings.light, config.light)


def configure_exposure(node_map: NodeMap, profile: LightProfile) -> None:
    """Set the exposure time, gain and white balance that `profile` specifies, and disable their automatic modes."""
    if profile.exposure_us is not None:
        node_map.set_if_supported("ExposureAuto", "Off")
        node_map.set_or_warn(EXPOSURE_ALIASES, profile.exposure_us)
    if profile.gain_db is not None:
        node_map.set_if_supported("GainAuto", "Off")
        node_map.set_or_warn(GAIN_ALIASES, profile.gain_db)
    if profile.white_balance:
        node_map.set_if_supported("BalanceWhiteAuto", "Off")
        for channel, ratio in profile.white_balance:
            if node_map.set_if_supported("BalanceRatioSelector", channel.title()):
                node_map.set_or_warn(BALANCE_RATIO_ALIASES, ratio)
            elif ratio != 1:  # many cameras fix the green ratio at 1
                log.warning("the camera has no %s white balance, so the ratio %s is not applied", channel, ratio)


def configure_strobe(node_map: NodeMap, settings: LightSettings, profile: LightProfile) -> None:
    """Enable the strobe output if the profile's brightness is above 0, else disable it. Ignores other drivers."""
    if settings.driver == "strobe":
        switch_strobe(node_map, settings.line, enabled=profile.brightness_percent > 0)


def switch_strobe(node_map: NodeMap, line: str, enabled: bool) -> None:
    node_map.set_value("LineSelector", line)
    node_map.set_if_supported("LineMode", "Output", "Strobe")
    if not enabled and node_map.set_if_supported("UserOutputSelector", "UserOutput0"):
        node_map.set_if_supported("UserOutputValue", "0")
    line_sources = ("Strobe", "ExposureActive") if enabled else ("Off", "UserOutput0")
    if not node_map.set_if_supported("LineSource", *line_sources):
        raise SettingsError(
            f"the camera cannot switch a strobe {'on' if enabled else 'off'} at {line}: "
            f"LineSource cannot be set to {' or '.join(line_sources)}"
        )


def _select_pixel_format(node_map: NodeMap, requested_format: str | None) -> None:
    node = node_map.get_node("PixelFormat")
    supported_formats = [name for name in PIXEL_FORMATS if name in node.symbolics]
    if not supported_formats:
        raise SettingsError(f"none of the camera's pixel formats is supported: {', '.join(node.symbolics)}")
    if requested_format:
        if requested_format not in supported_formats:
            suggestion = format_suggestion(requested_format, supported_formats)
            raise SettingsError(f"pixel_format '{requested_format}' is not available on this camera; {suggestion}")
        node_map.set_value("PixelFormat", requested_format)
        return
    current_format = node.value
    is_8_bit_bayer = current_format.startswith("Bayer") and current_format.endswith("8")
    if not (is_8_bit_bayer and current_format in supported_formats):
        node_map.set_value("PixelFormat", supported_formats[0])


def _configure_trigger(node_map: NodeMap, settings: CameraSettings) -> None:
    node_map.set_if_supported("TriggerSelector", "FrameStart")
    if settings.trigger == "free_run":
        node_map.set_if_supported("TriggerMode", "Off")
        return
    node_map.set_value("TriggerMode", "On")
    if settings.trigger == "software":
        node_map.set_if_supported("TriggerSource", "Software")
        node_map.get_node("TriggerSoftware")  # raises if the camera lacks the command
    else:
        node_map.set_value("TriggerSource", settings.trigger_line)
        node_map.set_or_warn(("TriggerActivation",), f"{settings.trigger_edge.title()}Edge")
