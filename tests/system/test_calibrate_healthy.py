"""`leafwatch calibrate healthy`, end to end."""

import subprocess
import sys

import pytest

from support.command import parse_json_lines, run_leafwatch, write_settings
from support.scenes import HEALTHY, add_stain, render_farm_images, render_scene, save_image


def run_calibrate_healthy(*arguments, **options):
    return run_leafwatch("calibrate", "healthy", *arguments, **options)


@pytest.fixture
def healthy_directory(tmp_path):
    """Four images with 20 healthy plants in total."""
    directory = tmp_path / "healthy-plants"
    for index, image in enumerate(render_farm_images(20, seed=100)):
        save_image(image, directory / f"{index}.png")
    return directory


def test_baseline_is_created_listed_used_and_removed_without_a_settings_file(tmp_path, healthy_directory):
    def list_applied_baselines():
        inspection = run_leafwatch("inspect", healthy_directory / "0.png", "--json", cwd=tmp_path)
        (record,) = parse_json_lines(inspection.stdout)
        return {plant["baseline"] for plant in record["plants"]}

    result = run_calibrate_healthy(healthy_directory, "--name", "Lollo Bionda", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Lollo Bionda: 20 plants, 20 of them new")
    assert run_calibrate_healthy("--list", cwd=tmp_path).stdout.startswith("Lollo Bionda: 20 plants")
    assert list_applied_baselines() == {"Lollo Bionda"}

    result = run_calibrate_healthy("--remove", "lollo", cwd=tmp_path)
    assert result.returncode == 2
    assert "did you mean 'Lollo Bionda'" in result.stderr

    assert run_calibrate_healthy("--remove", "Lollo Bionda", cwd=tmp_path).returncode == 0
    assert list_applied_baselines() == {None}
    assert len(list(healthy_directory.iterdir())) == 4


def test_corrupt_image_is_reported_and_calibration_continues_without_torch(tmp_path, healthy_directory):
    (healthy_directory / "truncated.jpg").write_bytes(b"\xff\xd8")
    command = [sys.executable, "-X", "importtime", "-m", "leafwatch", "calibrate", "healthy", healthy_directory.name]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stdout.startswith("default: 20 plants")
    assert "truncated.jpg" in result.stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "torch" not in imported_modules
    assert "sklearn" not in imported_modules


def test_station_uses_a_baseline_calibrated_from_the_camera(tmp_path, make_camera, broker, subscriber):
    camera = make_camera([render_scene(*[HEALTHY] * 4, seed=seed, size=(1200, 300)).image for seed in range(100, 104)])
    source = {"kind": "genicam", "producer": str(camera.producer), "trigger": "software", "trigger_interval_s": 0.05}
    result = run_calibrate_healthy("--config", write_settings(tmp_path, source), "--plants", 16, "--name", "green")
    assert result.returncode == 0, result.stderr
    assert len(list((tmp_path / "calibration/healthy/green").glob("*.png"))) == 16

    scene = render_scene(HEALTHY, seed=0, size=(400, 300))
    save_image(add_stain(scene.image, scene.plants[0].box, (90, 140, 255)), tmp_path / "images/stained.png")
    settings_path = write_settings(tmp_path, {"kind": "folder", "path": "images"}, broker.port, mm_per_px=0.5)
    assert run_leafwatch("run", "--config", settings_path).returncode == 0
    subscriber.wait_until_offline()
    (event,) = subscriber.get_events("plant")
    assert event["baseline"] == "green"
    assert event["verdict"] != "healthy"
    assert event["traits"]["area_mm2"] == round(event["area_px"] / 4, 1)


def test_each_plant_of_a_stream_is_sampled_once(tmp_path):
    source = {"kind": "simulator", "layout": "raft", "sick_share": 0, "scenes": 1, "frame_rate": 1000}
    result = run_calibrate_healthy("--config", write_settings(tmp_path, source))
    assert result.stdout.startswith("default: 12 plants"), result.stderr
    assert "so add more" in result.stderr


def test_missing_input_is_a_usage_error(tmp_path):
    result = run_calibrate_healthy(cwd=tmp_path)
    assert result.returncode == 2
    assert "pass images of healthy plants" in result.stderr


def test_paths_and_list_are_mutually_exclusive(tmp_path):
    assert run_calibrate_healthy(tmp_path, "--list").returncode == 2
