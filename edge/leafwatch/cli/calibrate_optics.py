"""`leafwatch calibrate exposure`, `flat-field`, `colour` and `scale`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from rich.console import Console
from rich.table import Table

from leafwatch.baselines.store import BaselineStore
from leafwatch.calibration.color_card import ColorCard
from leafwatch.calibration.exposure import MAX_AMBIENT_FRACTION, ExposureCalibrator, ExposureMeasurement
from leafwatch.calibration.flat_field import measure_flat_field, measure_uniformity
from leafwatch.calibration.scale import measure_scale
from leafwatch.calibration.settings_writer import update_yaml_file, write_light_profile
from leafwatch.control.client import open_control_client
from leafwatch.errors import InputError, SettingsError, escape_unprintable
from leafwatch.geometry import Box, Image
from leafwatch.image_io import read_photo
from leafwatch.settings.loader import StationConfig, load_light_profile, load_settings, load_station_config
from leafwatch.settings.profiles import LIGHT_FEATURE_PREFIXES, ColourCorrection, LightProfile
from leafwatch.settings.schema import CameraSettings, Settings
from leafwatch.vision.correction import ImageCorrection

FLAT_FIELD_IMAGE_COUNT = 4
DEFAULT_MAX_STROBE_EXPOSURE_US = 1000
DEFAULT_MAX_EXPOSURE_US = 5000
EXPOSURE_FIELDS = {"brightness_percent", "exposure_us", "gain_db", "white_balance"}

log = logging.getLogger(__name__)


def calibrate_exposure(settings_path: Path, target_level: int, max_exposure_us: float | None, dry_run: bool) -> None:
    config = _load_camera_config(settings_path)
    settings = config.settings
    assert isinstance(settings.source, CameraSettings)
    overriding_features = [name for name in settings.source.features if name.startswith(LIGHT_FEATURE_PREFIXES)]
    if overriding_features:
        raise SettingsError(
            f"source.features sets {', '.join(overriding_features)}, which would override the calibration; remove that"
        )
    driver = settings.light.driver
    if max_exposure_us is None:
        default_us = DEFAULT_MAX_STROBE_EXPOSURE_US if driver == "strobe" else DEFAULT_MAX_EXPOSURE_US
        max_exposure_us = max(config.light.exposure_us or 0, default_us)
    with open_control_client(config) as client, client.acquire_camera() as parameters:
        calibrator = ExposureCalibrator(
            client.capture_image, parameters, _get_roi(settings), driver, target_level, max_exposure_us
        )
        before, after = calibrator.calibrate_profile(config.light)

    _print_comparison(_format_exposure(before), _format_exposure(after))
    if not parameters.balance_ratio:
        log.warning("this camera has no white balance; `leafwatch calibrate colour` compensates for that")
    if after.ambient_fraction and after.ambient_fraction > MAX_AMBIENT_FRACTION:
        log.warning("ambient light is %.0f%% of the total, so images will vary with it", 100 * after.ambient_fraction)
    if dry_run:
        return
    _save_light_profile(settings_path, settings, after.profile.model_dump(include=EXPOSURE_FIELDS))
    if config.light.colour:
        log.warning("the colour correction was fitted at the old exposure; run `leafwatch calibrate colour` again")


def _format_exposure(measurement: ExposureMeasurement) -> dict[str, str]:
    profile = measurement.profile
    balance = profile.white_balance
    ambient_fraction = measurement.ambient_fraction
    return {
        "card: red, green, blue": " ".join(f"{level:.0f}" for level in measurement.levels_rgb),
        "exposure, us": "not set" if profile.exposure_us is None else f"{profile.exposure_us:g}",
        "gain, dB": "not set" if profile.gain_db is None else f"{profile.gain_db:g}",
        "white balance": " ".join(f"{ratio:.2f}" for _, ratio in balance) if balance else "not set",
        "ring light, %": f"{profile.brightness_percent:g}",
        "ambient light": "unknown" if ambient_fraction is None else f"{ambient_fraction:.0%}",
    }


def calibrate_flat_field(
    settings_path: Path, image_path: Path | None, preview_path: Path | None, dry_run: bool
) -> None:
    settings = load_settings(settings_path)
    profile = load_light_profile(settings)
    roi = _get_roi(settings)
    images = _acquire_images(settings_path, image_path, FLAT_FIELD_IMAGE_COUNT)
    flat_field = measure_flat_field(images, roi)
    before = ImageCorrection(LightProfile(flat_field=profile.flat_field))(images[0])
    after = ImageCorrection(LightProfile(flat_field=flat_field))(images[0])
    _print_comparison(_format_uniformity(before, roi), _format_uniformity(after, roi))
    if preview_path:
        _write_preview(preview_path, before, after)
    if not dry_run:
        _save_light_profile(settings_path, settings, {"flat_field": flat_field.model_dump()})


def _format_uniformity(image: Image, roi: Box | None) -> dict[str, str]:
    return {"uniformity (darkest / brightest)": f"{measure_uniformity(image, roi):.0%}"}


def calibrate_color(settings_path: Path, image_path: Path | None, preview_path: Path | None, dry_run: bool) -> None:
    settings = load_settings(settings_path)
    profile = load_light_profile(settings)
    (image,) = _acquire_images(settings_path, image_path)
    card = ColorCard.from_image(ImageCorrection(LightProfile(flat_field=profile.flat_field))(image))
    correction = card.fit_correction()
    _print_comparison(_format_color_error(card, profile.colour), _format_color_error(card, correction))
    if preview_path:
        new_profile = profile.model_copy(update={"colour": correction})
        _write_preview(preview_path, ImageCorrection(profile)(image), ImageCorrection(new_profile)(image))
    if not dry_run:
        _save_light_profile(settings_path, settings, {"colour": correction.model_dump()})


def _format_color_error(card: ColorCard, correction: ColourCorrection | None) -> dict[str, str]:
    delta_e = card.compute_delta_e(correction)
    return {
        f"mean error of {len(card.patch_names)} patches, CIE76": f"{delta_e.mean():.1f}",
        "maximum error": f"{delta_e.max():.1f}",
    }


def calibrate_scale(settings_path: Path, image_path: Path | None, marker_mm: float, dry_run: bool) -> None:
    previous_mm_per_px = load_settings(settings_path).mm_per_px
    (image,) = _acquire_images(settings_path, image_path)
    mm_per_px = measure_scale(image, marker_mm)
    _print_comparison(_format_scale(previous_mm_per_px, image), _format_scale(mm_per_px, image))
    if not dry_run:
        print(escape_unprintable(update_yaml_file(settings_path, {"mm_per_px": mm_per_px})))


def _format_scale(mm_per_px: float | None, image: Image) -> dict[str, str]:
    if not mm_per_px:
        return {"mm per pixel": "not set", "view, mm": ""}
    height, width = image.shape[:2]
    return {"mm per pixel": f"{mm_per_px:g}", "view, mm": f"{mm_per_px * width:.0f} x {mm_per_px * height:.0f}"}


def _load_camera_config(settings_path: Path, error_suffix: str = "") -> StationConfig:
    if not isinstance(load_settings(settings_path).source, CameraSettings):
        raise SettingsError(f"this command needs a camera as the source in {settings_path}{error_suffix}")
    return load_station_config(settings_path)


def _acquire_images(settings_path: Path, image_path: Path | None, capture_count: int = 1) -> list[Image]:
    """Read `image_path` if it is given, else capture `capture_count` images with the station's camera."""
    if image_path:
        try:
            return [read_photo(image_path)]
        except InputError as error:
            raise InputError(f"{image_path}: {error}") from error
    config = _load_camera_config(settings_path, error_suffix=", or an image file as its argument")
    with open_control_client(config) as client, client.acquire_camera():
        return [client.capture_image() for _ in range(capture_count)]


def _get_roi(settings: Settings) -> Box | None:
    return Box(*settings.roi) if settings.roi else None


def _print_comparison(before: Mapping[str, str], after: Mapping[str, str]) -> None:
    table = Table("", "before", "after", box=None)
    for name in after:
        table.add_row(name, before[name], after[name])
    Console().print(table)


def _write_preview(path: Path, before: Image, after: Image) -> None:
    with path.open("xb") as file:
        PIL.Image.fromarray(np.hstack([before, after])).save(file, "JPEG", quality=90)


def _save_light_profile(settings_path: Path, settings: Settings, values: Mapping[str, Any]) -> None:
    for message in write_light_profile(settings_path, settings, values):
        print(escape_unprintable(message))
    baseline_names = BaselineStore(settings.calibration_dir).list_names()
    if baseline_names:
        log.warning("if plants look different now, remove and recalibrate the baselines %s", ", ".join(baseline_names))
