"""`leafwatch calibrate` with a test camera that simulates exposure and illumination."""

import numpy as np
import pytest

from leafwatch import Inspector, read_photo
from leafwatch.calibration.color_card import ColorCard
from leafwatch.settings.loader import load_settings, load_station_config
from support.calibration_images import GRAY_CARD, add_vignette, render_marker
from support.command import run_leafwatch
from support.harness import render_small_head
from support.polling import wait_until
from support.scenes import save_image

MAGENTA_AMBIENT_LIGHT = {"AmbientRed": 1, "AmbientGreen": 0.05, "AmbientBlue": 0.8}
PLANT_IMAGE = np.ascontiguousarray(render_small_head()[::2, 1:-1:2][:240, :320])


def add_camera_with_optics(harness, image=GRAY_CARD, light=None, trigger="free_run", **registers):
    camera, source = harness.add_camera([image], frame_rate=10, trigger=trigger)
    for name, value in ({"Optics": 1, "Flash": 1} | registers).items():
        camera[name] = value
    harness.configure(source, light=light or {"driver": "strobe"})
    return camera


@pytest.mark.parametrize(
    ("registers", "max_exposure_us"),
    [
        ({"Flash": 2, "RingRed": 0.6, "RingBlue": 1.3}, 1000),
        ({"Flash": 30, "Gamma": 1, "RingRed": 0.5, "RingBlue": 0.7}, 1000),
        ({"Flash": 40, "FlashUs": 100, **MAGENTA_AMBIENT_LIGHT}, 500),
    ],
    ids=["dim and blue", "bright, without gamma", "a flash under grow lights"],
)
def test_exposure_calibration_brings_the_gray_card_to_the_target_level(harness, registers, max_exposure_us):
    camera = add_camera_with_optics(harness, **registers)
    original_text = f"# Aisle 4\n{harness.settings.read_text()}mm_per_px: 0.50  # by ruler\n"
    harness.settings.write_text(original_text)

    result = run_leafwatch("calibrate", "exposure", "--config", harness.settings)

    assert result.returncode == 0, result.stderr
    assert camera["ExposureTime"] == 5000, "the camera's features are restored"
    assert camera["BalanceRatio"] == 1
    (backup_path,) = harness.directory.glob("station.yaml.*.bak")
    assert backup_path.read_text() == original_text
    assert harness.settings.read_text().replace("  profile: robot-1\n", "") == original_text
    assert load_station_config(harness.settings).light.exposure_us <= max_exposure_us
    harness.start()
    with harness.connect_control_client() as client:
        levels_rgb = client.get_current_frame().image.mean((0, 1))
    assert np.abs(levels_rgb - 118).max() < 5, result.stdout


@pytest.mark.parametrize(
    ("image", "light", "registers", "expected_message"),
    [
        (GRAY_CARD, None, MAGENTA_AMBIENT_LIGHT, "Shroud the camera, or patrol in the dark period"),
        (GRAY_CARD, {"driver": "none"}, MAGENTA_AMBIENT_LIGHT, "the light is magenta"),
        (GRAY_CARD, None, {"Flash": 0, "Dimmer": 1}, "makes no difference"),
        (GRAY_CARD, None, {"Flash": 0.05}, "open the iris"),
        (PLANT_IMAGE, None, {}, "not a uniform grey"),
    ],
)
def test_failed_exposure_calibration_writes_no_file(harness, image, light, registers, expected_message):
    add_camera_with_optics(harness, image, light, **registers)
    result = run_leafwatch("calibrate", "exposure", "--config", harness.settings)
    assert result.returncode == 1, result.stderr
    assert expected_message in result.stderr
    assert not list(harness.directory.glob("*.bak"))
    assert not (harness.directory / "calibration").exists()


@pytest.mark.parametrize("trigger", ["free_run", "hardware"])
def test_running_station_shares_its_camera_and_reloads_the_result(harness, trigger):
    light = {"driver": "strobe", "profile": "white-ring-strobe"}
    camera = add_camera_with_optics(harness, add_vignette(GRAY_CARD), light, trigger)
    harness.start()
    wait_until(lambda: "camera is ready" in harness.station.stderr)
    for subcommand in ("exposure", "flat-field"):
        result = run_leafwatch("calibrate", subcommand, "--config", harness.settings)
        assert result.returncode == 0, result.stderr
        config = load_station_config(harness.settings)
        wait_until(lambda config=config: harness.get_status().settings_sha256 == config.compute_sha256())

    uniformity_before, uniformity_after = result.stdout.splitlines()[1].split()[-2:]
    assert uniformity_before in ("57%", "58%")
    assert uniformity_after in ("98%", "99%")
    assert camera["Gain"] == pytest.approx(config.light.gain_db)
    assert camera["TriggerMode"] == ("On" if trigger == "hardware" else "Off")
    frame_count = harness.get_status().frames
    camera["Pulses"] += 1
    wait_until(lambda: harness.get_status().frames > frame_count)
    assert harness.get_alerts("camera") == []


def test_failed_color_calibration_keeps_the_previous_profile(tmp_path, dataset_root):
    card_directory = dataset_root / "colour-cards"
    settings_path = tmp_path / "station.yaml"
    settings_path.write_text("# nothing yet\n")
    result = run_leafwatch("calibrate", "colour", card_directory / "target_img.png", "--config", settings_path)
    assert result.returncode == 0, result.stderr
    profile_path = tmp_path / "calibration/lights/station.yaml"
    expected_profile = profile_path.read_text()

    occluded_card = read_photo(card_directory / "source1_img.png").copy()
    occluded_card[177:197, 222:244] = (70, 130, 50)  # a uniform leaf color over one patch
    for image_path, expected_message in [
        (card_directory / "partial_card_rgb.png", "partly covered"),
        (save_image(occluded_card, tmp_path / "occluded.png"), "fit is poor"),
        (save_image(GRAY_CARD, tmp_path / "gray.png"), "no 24-patch"),
    ]:
        result = run_leafwatch("calibrate", "colour", image_path, "--config", settings_path)
        assert result.returncode == 1, result.stderr
        assert expected_message in result.stderr
        assert profile_path.read_text() == expected_profile

    corrected = Inspector(settings_path).correction(read_photo(card_directory / "target_img.png"))
    assert ColorCard.from_image(corrected).compute_delta_e(None).mean() < 5
    assert settings_path.read_text().startswith("# nothing yet")


def test_scale_calibration_updates_the_settings_file(tmp_path):
    settings_path = tmp_path / "station.yaml"
    settings_path.write_text("mm_per_px: 9  # an estimate\n")
    image_path = save_image(render_marker(160), tmp_path / "marker.png")
    result = run_leafwatch("calibrate", "scale", image_path, "--marker-mm", 40, "--config", settings_path)
    assert result.returncode == 0, result.stderr
    assert "# an estimate" in settings_path.read_text()
    assert load_settings(settings_path).mm_per_px == pytest.approx(0.25, rel=0.005)
