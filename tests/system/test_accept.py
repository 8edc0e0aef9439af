"""`leafwatch accept`."""

import json

import pytest

from leafwatch import Inspector
from leafwatch.settings.loader import load_station_config
from support.command import run_leafwatch, write_settings
from support.scenes import HEALTHY, render_farm_images, render_scene, save_image


@pytest.fixture
def settings_path(tmp_path):
    return write_settings(tmp_path, {"kind": "simulator", "layout": "head"}, line={"grades": [{"name": "Class I"}]})


@pytest.fixture
def labeled_directory(tmp_path, head_images):
    """It has one false reject, which is too dark, and one escape, which is a mislabeled healthy head."""
    images = {
        "class i/a": head_images[0],
        "class i/dark": head_images[0] // 10,
        "Reject/a": head_images[1],
        "Reject/b": head_images[2],
        "Reject/mislabeled head": head_images[0],
    }
    for name, image in images.items():
        save_image(image, tmp_path / "heads" / f"{name}.jpg", quality=95)
    return tmp_path / "heads"


def test_json_report_has_rates_and_provenance(settings_path, labeled_directory, inspector):
    process = run_leafwatch("accept", "--config", settings_path, labeled_directory, "--json")
    assert process.returncode == 0
    report = json.loads(process.stdout)
    expected_rates = {"false_rejects": (1, 2), "escapes": (1, 3), "unsure": (1, 5), "repeatability": (5, 5)}
    for name, expected in expected_rates.items():
        assert (report[name]["count"], report[name]["of"]) == expected, name
    assert report["settings_sha256"] == load_station_config(settings_path).compute_sha256()
    assert report["models_sha256"] == inspector.analyzer.models.get_hashes()


def test_text_report_lists_exceeded_limit_escape_and_unreadable_image(settings_path, labeled_directory):
    (labeled_directory / "Reject/empty.jpg").touch()
    process = run_leafwatch("accept", "--config", settings_path, labeled_directory, "--most-escapes", 0.02)
    assert process.returncode == 1
    assert "limit 2.0%: NOT MET" in process.stdout
    assert "mislabeled head.jpg: Class I" in process.stdout
    assert "empty.jpg could not be read" in process.stdout
    assert "Signature" in process.stdout


def test_report_discloses_heads_that_are_baseline_samples(tmp_path, settings_path):
    image_path = save_image(render_scene(HEALTHY, size=(400, 300)).image, tmp_path / "heads/pass/a.png")
    Inspector(settings_path).learn_healthy("lollo", [*render_farm_images(10, 0), image_path])
    process = run_leafwatch("accept", "--config", settings_path, tmp_path / "heads")
    assert "1 of these heads are baseline samples" in process.stdout


def test_directory_with_unknown_grade_name_is_rejected(tmp_path, settings_path, head_images):
    save_image(head_images[0], tmp_path / "heads/rejects/a.jpg")
    process = run_leafwatch("accept", "--config", settings_path, tmp_path / "heads")
    assert process.returncode == 2
    assert "did you mean 'reject'" in process.stderr
