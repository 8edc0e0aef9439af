import itertools
import os
import shutil
from threading import Event

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest

from leafwatch.capture.simulated import SimulatedSource
from leafwatch.settings.schema import SimulatorSettings
from support.command import parse_json_lines, run_leafwatch, write_settings
from support.scenes import save_image


@pytest.fixture(scope="module")
def belt_video(tmp_path_factory):
    """A video in which four heads pass."""
    path = tmp_path_factory.mktemp("video") / "förderband.AVI"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, (1292, 964))
    frames = SimulatedSource(SimulatorSettings(scenes=2, frame_rate=1e6)).read_captures(Event())
    for frame in itertools.islice(frames, 0, None, 2):
        writer.write(cv2.cvtColor(frame.image, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


@pytest.fixture(scope="module")
def video_record(belt_video):
    """The output of `inspect` for `belt_video`. The overlays are written beside the video."""
    (record,) = inspect_as_json(belt_video, "--overlays", belt_video.parent)
    return record


def inspect_as_json(*arguments):
    return parse_json_lines(run_leafwatch("inspect", *arguments, "--json").stdout)


def test_each_json_line_equals_the_api_result(head_image_directory, inspector):
    process = run_leafwatch("inspect", head_image_directory, "--json")
    records = parse_json_lines(process.stdout)
    paths = sorted(head_image_directory.iterdir())
    assert process.returncode == 0
    assert process.stderr == ""
    assert records == [{"source": str(path)} | inspector.inspect(path).to_dict() for path in paths]
    assert set(records[0]["plants"][0]) >= {"box", "area_px", "verdict", "reason", "diagnosis", "defects"}


def test_text_output_marks_untested_labels_as_suspected(head_image_directory):
    lines = run_leafwatch("inspect", head_image_directory / "2-magnesium.jpg").stdout.splitlines()
    assert lines[0].endswith("2-magnesium.jpg: affected, 1 plant")
    assert "suspected magnesium deficiency" in lines[1]


def test_orientation_bit_depth_and_color_mode_do_not_change_the_result(tmp_path, head_images):
    image = PIL.Image.fromarray(head_images[2])
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "plain.png")
    image.transpose(PIL.Image.Transpose.ROTATE_90).save(tmp_path / "rotated.PNG", exif=exif)
    image.convert("CMYK").save(tmp_path / "レタス.tif")
    image.convert("RGBA").save(tmp_path / os.fsdecode(b"latin-\xe9.png"))
    cv2.imwrite(str(tmp_path / "16-bit.tiff"), head_images[2][..., ::-1].astype(np.uint16) * 257)
    records = [record | {"source": ""} for record in inspect_as_json(tmp_path, "--masks", tmp_path / "masks")]
    assert records == [records[0]] * 5
    assert records[0]["plants"][0]["defects"]


def test_unreadable_inputs_get_errors_and_the_others_are_inspected(tmp_path, head_image_directory):
    first_image = min(head_image_directory.iterdir())
    (head_image_directory / "0-empty.png").touch()
    (head_image_directory / "2-cut.jpg").write_bytes(first_image.read_bytes()[:30_000])
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.mp4").write_text("no video")
    inputs = [head_image_directory, tmp_path / "missing.jpg", tmp_path / "empty", tmp_path / "text.mp4"]
    process = run_leafwatch("inspect", *inputs, "--json")
    outcomes = [record.get("error") or record["verdict"] for record in parse_json_lines(process.stdout)]
    expected_in_directory = ["empty", "healthy", "truncated", "affected", "affected"]
    expected_outcomes = [*expected_in_directory, "No such file", "no JPEG", "not a readable video"]
    assert process.returncode == 1
    for expected, outcome in zip(expected_outcomes, outcomes, strict=True):
        assert expected in outcome


def test_outputs_get_unique_names_and_are_not_inspected(head_image_directory, head_images):
    stems = sorted(path.stem for path in head_image_directory.iterdir())
    save_image(head_images[1], head_image_directory / f"later/{stems[0]}.png")
    overlays = head_image_directory / "overlays"
    masks = head_image_directory / "masks"
    for _ in range(2):
        assert len(inspect_as_json(head_image_directory, "--overlays", overlays, "--masks", masks)) == 4
    expected_stems = {*stems, f"{stems[0]}-2"}
    assert {path.stem for path in overlays.iterdir()} == expected_stems
    assert {path.stem for path in masks.iterdir()} == expected_stems
    mask = np.asarray(PIL.Image.open(masks / f"{stems[0]}.png"))
    assert mask.shape == (964, 1292)
    assert mask[0, 0] == 0
    assert mask[482, 646] == 1


@pytest.mark.parametrize(("input_path", "overlays"), [(".", "."), ("later/2-magnesium.jpg", "."), (".", "later")])
def test_a_users_image_is_never_overwritten(head_image_directory, head_images, input_path, overlays):
    save_image(head_images[0], head_image_directory / "later/2-magnesium.jpg")
    original_contents = {path: path.read_bytes() for path in head_image_directory.rglob("*.jpg")}
    process = run_leafwatch("inspect", head_image_directory / input_path, "--overlays", head_image_directory / overlays)
    assert process.returncode == 2
    assert "overwritten" in process.stderr
    assert {path: path.read_bytes() for path in head_image_directory.rglob("*.jpg")} == original_contents


def test_a_video_gives_one_record_with_each_plant_once(belt_video, video_record):
    assert video_record["frames"] == 102
    assert len(video_record["plants"]) == 4
    assert len(list(belt_video.parent.glob("*.jpg"))) == 4


def test_a_truncated_video_gives_an_error(belt_video, tmp_path):
    os.truncate(shutil.copy(belt_video, tmp_path / "half.avi"), belt_video.stat().st_size // 2)
    process = run_leafwatch("inspect", tmp_path / "half.avi", "--json")
    assert process.returncode == 1
    assert "truncated" in parse_json_lines(process.stdout)[0]["error"]


def test_the_station_reports_the_same_plants_from_a_video(belt_video, video_record, tmp_path, broker, subscriber):
    config = write_settings(tmp_path, {"kind": "video", "path": str(belt_video)}, broker.port)
    process = run_leafwatch("run", "--config", config)
    subscriber.wait_until_offline()
    assert process.returncode == 0
    expected_boxes = [plant["box"] for plant in video_record["plants"]]
    assert [event["box"] for event in subscriber.get_events("plant")] == expected_boxes
