"""The wheel, installed without extras in a new virtual environment, as on a device."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE_PACKAGES = ["edge/leafwatch", "train/leafwatch_train", "center/leafwatch_center"]
IMPORT_ALL_EDGE_MODULES = """
import importlib, os, pkgutil, sys, leafwatch
for module in pkgutil.walk_packages(leafwatch.__path__, "leafwatch."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(sorted({"torch", "sklearn", "leafwatch_train", "leafwatch_center"} & set(sys.modules)))
print(os.environ["ORT_DISABLE_TELEMETRY"])
"""
PRINT_CAMERA_MODEL = """
from pathlib import Path
from leafwatch.settings.loader import load_station_config
print(load_station_config(Path("station.yaml")).camera.model)
"""


def run_command(*command, cwd=None):
    """Without PYTHONPATH, so that the checkout cannot shadow the installed package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    arguments = list(map(str, command))
    return subprocess.run(arguments, capture_output=True, text=True, cwd=cwd, env=environment, timeout=400)


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("device")
    build = run_command(sys.executable, "-m", "build", "--outdir", directory, ROOT)
    assert build.returncode == 0, build.stderr
    venv.create(directory / "venv", with_pip=True)
    installation = run_command(directory / "venv/bin/pip", "install", "--no-compile", *directory.glob("*.whl"))
    assert installation.returncode == 0, installation.stderr
    return directory / "venv/bin"


def test_inspect_works(bin_directory, head_image_directory):
    completed = run_command(bin_directory / "leafwatch", "inspect", ".", cwd=head_image_directory)
    assert "3-decayed.jpg: affected" in completed.stdout


def test_demo_works(bin_directory, head_image_directory):
    completed = run_command(bin_directory / "leafwatch", "demo", "--images", ".", cwd=head_image_directory)
    assert completed.stdout.count(" scene ") == 3


def test_wheel_contains_the_profiles(bin_directory, tmp_path):
    settings = "{site: a, station: b, source: {kind: genicam, profile: mer-125-30gc}, light: {profile: white-ring}}"
    (tmp_path / "station.yaml").write_text(settings)
    completed = run_command(bin_directory / "python", "-c", PRINT_CAMERA_MODEL, cwd=tmp_path)
    assert completed.stdout == "MER-125-30GC\n", completed.stderr


@pytest.mark.parametrize("package", SOURCE_PACKAGES)
def test_wheel_contains_every_module_template_and_static_file(bin_directory, package):
    (site_packages,) = bin_directory.parent.glob("lib/python*/site-packages")
    source_directory = ROOT / package
    source_paths = [path for path in source_directory.rglob("*.*") if "__pycache__" not in path.parts]
    relative_paths = [path.relative_to(source_directory.parent) for path in source_paths]
    assert [path for path in relative_paths if not (site_packages / path).exists()] == []


def test_training_libraries_are_not_installed(bin_directory):
    installed_packages = run_command(bin_directory / "pip", "list").stdout
    assert "onnxruntime" in installed_packages
    assert "torch" not in installed_packages
    assert "scikit" not in installed_packages


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("train detect . --out .", "train"),
        ("eval . .", "train"),
        ("center", "center"),
        ("center user", "center"),
        ("demo --port 0", "center"),
    ],
)
def test_command_names_its_missing_extra(bin_directory, tmp_path, arguments, extra):
    completed = run_command(bin_directory / "leafwatch", *arguments.split(), cwd=tmp_path)
    assert completed.returncode == 2
    assert f"pip install '.[{extra}]'" in completed.stderr


def test_edge_package_imports_no_training_code_and_disables_telemetry():
    """Runs in the development environment, where the training libraries could be imported."""
    completed = subprocess.run([sys.executable, "-c", IMPORT_ALL_EDGE_MODULES], capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    forbidden_modules, telemetry_disabled = completed.stdout.splitlines()
    assert forbidden_modules == "[]"
    assert telemetry_disabled == "1"
