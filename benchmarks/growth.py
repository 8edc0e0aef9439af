"""Measure commands on a typical input and on ten times as much. Time and memory must not grow faster than the input.

PYTHONPATH=tests LEAFWATCH_DATA=path/to/datasets python benchmarks/growth.py [ROW...]
"""

import argparse
import os
import random
import shutil
import time
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import psutil

from command_cost import CommandCost, measure_command
from leafwatch import read_photo
from leafwatch.image_io import list_images
from leafwatch.resizing import rescale
from leafwatch.simulator.scene import FRAME_SIZE
from speed import render_belt_frames
from support.center import CenterProcess
from support.event_flood import build_flood_command
from support.harness import DIRECTORY_SOURCE, StationHarness
from support.polling import wait_until
from support.scenes import HEALTHY, render_scene, save_image

DATASET_ROOT = Path(os.environ["LEAFWATCH_DATA"])
DEFAULT_DETECTOR_STEP_COUNT = 3000  # at `--effort 1`, for a dataset with as few boxes as lettuce-tipburn


@cache
def render_head(index):
    return render_scene(HEALTHY, seed=7000 + index).image


def write_head_images(directory, image_count):
    for index in range(image_count):
        save_image(render_head(index), directory / f"{index}.jpg", quality=92)
    return directory


def copy_dataset_sample(dataset_name, directory, image_count):
    train_directory = DATASET_ROOT / dataset_name / "train"
    for source_path in random.Random(0).sample(list_images(train_directory), image_count):
        target_path = directory / source_path.relative_to(train_directory)
        target_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_path, target_path)
    return directory


def write_line_settings(directory):
    settings_path = directory / "station.yaml"
    settings_path.write_text("line: {}\n")
    return settings_path


def measure_overlays(directory, image_count):
    images = write_head_images(directory / "heads", image_count)
    return measure_command("inspect", images, "--overlays", directory / "overlays", "--masks", directory / "masks")


def measure_video(directory, frame_count):
    video_path = directory / "rack.mp4"
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"mp4v"), 30, FRAME_SIZE)
    frames = render_belt_frames(3, 2)
    for index in range(frame_count):
        writer.write(cv2.cvtColor(frames[index % len(frames)], cv2.COLOR_RGB2BGR))
    writer.release()
    return measure_command("inspect", video_path)


def measure_baseline_calibration(directory, plant_count):
    images = write_head_images(directory / "heads", plant_count)
    return measure_command("calibrate", "healthy", images, "--config", write_line_settings(directory))


def measure_color_calibration(directory, megapixels):
    card = read_photo(DATASET_ROOT / "colour-cards/target_img.png")
    scale = np.sqrt(3e6 * megapixels / card.size)
    image_path = save_image(rescale(card, scale), directory / "card.jpg", quality=95)
    return measure_command("calibrate", "colour", image_path, "--config", write_line_settings(directory))


def measure_acceptance_test(directory, head_count):
    write_head_images(directory / "heads/pass", head_count)
    return measure_command("accept", directory / "heads", "--config", write_line_settings(directory))


def measure_dataset_loading(directory, image_count):
    dataset = copy_dataset_sample("mango-disease", directory / "images", image_count)
    options = ["--out", directory / "model", "--effort", 0.0001, "--minutes", 60]
    return measure_command("train", "classify", dataset, *options)


def measure_training_steps(directory, step_count):
    effort = step_count / DEFAULT_DETECTOR_STEP_COUNT
    return measure_command("train", "detect", DATASET_ROOT / "lettuce-tipburn", "--out", directory, "--effort", effort)


def measure_evaluation(directory, image_count):
    model_path = Path(__file__).parents[1] / "models/classify.onnx"
    return measure_command("eval", model_path, copy_dataset_sample("banana-deficiency", directory, image_count))


def measure_replay(directory, event_count):
    with StationHarness(directory) as harness:
        harness.configure(DIRECTORY_SOURCE | {"interval_s": 0.5}, evidence={"quota_mb": 0})
        harness.start(build_flood_command(event_count))
        wait_until(lambda: harness.get_status().sent_seq >= event_count, timeout_s=120)
        expected_message_count = len(harness.subscriber.messages) + event_count
        start_s = time.perf_counter()
        harness.subscriber.send_command({"type": "replay", "from_seq": 1, "to_seq": event_count})
        wait_until(lambda: len(harness.subscriber.messages) >= expected_message_count, timeout_s=120)
        duration_s = time.perf_counter() - start_s
        return CommandCost(duration_s, psutil.Process(harness.station.process.pid).memory_info().rss / 2**20)


def review_plant_as_healthy(center, plant_id):
    picture_id = wait_until(lambda: center.get_json(f"plants/{plant_id}")["views"][0]["picture_id"])
    center.client.put(f"/api/review/{picture_id}", json={"label": "healthy"}).raise_for_status()


def measure_export(directory, image_count):
    with StationHarness(directory) as harness, closing(CenterProcess(directory, harness.broker.port).start()) as center:

        def has_enough_evidence():
            time.sleep(1)  # leaves the processor to the station
            return len(harness.subscriber.get_evidence()) > image_count + 20

        harness.configure(DIRECTORY_SOURCE, evidence={"healthy_share": 1})
        harness.start()
        wait_until(has_enough_evidence, timeout_s=300)
        harness.stop()
        plant_ids = [event["plant_id"] for event in center.list_events() if event["type"] == "plant"]
        for plant_id in plant_ids[:image_count]:
            review_plant_as_healthy(center, plant_id)
        return measure_command("center", "export", directory / "export", "--config", center.settings_path)


# Row name: title, measurement, typical input size, unit of that size.
ROWS = {
    "overlays": ("`inspect` with overlays and masks", measure_overlays, 30, "images"),
    "video": ("`inspect` on an MP4 of 6 plants in view", measure_video, 200, "frames"),
    "healthy": ("`calibrate healthy`", measure_baseline_calibration, 30, "plants"),
    "colour": ("`calibrate colour`", measure_color_calibration, 1.2, "megapixels"),
    "accept": ("`accept`", measure_acceptance_test, 30, "heads"),
    "loading": ("`train classify` with one step an epoch", measure_dataset_loading, 80, "images"),
    "steps": ("`train detect`", measure_training_steps, 60, "steps"),
    "evaluation": ("`eval` of a classifier", measure_evaluation, 150, "images"),
    "replay": ("The `replay` command, to the subscriber", measure_replay, 1000, "events"),
    "export": ("`center export`", measure_export, 100, "images"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=ROWS, metavar="ROW", help=f"of: {', '.join(ROWS)}. Default: all")
    row_names = parser.parse_args().rows or ROWS
    print("| Command | Input | Seconds | MB | Ten times that: seconds | MB |\n|---|---|--:|--:|--:|--:|")
    for name in row_names:
        title, measure_cost, typical_size, unit = ROWS[name]
        cells = [title, f"{typical_size:,} {unit}"]
        for size in (typical_size, 10 * typical_size):
            with TemporaryDirectory() as directory:
                cost = measure_cost(Path(directory), size)
            cells += [f"{cost.duration_s:.1f}", f"{cost.memory_mb:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
