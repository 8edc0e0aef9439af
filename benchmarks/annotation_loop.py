"""Reviews, exports, trains, evaluates and swaps a model while a station and a center run. Needs PYTHONPATH=tests.

This program acts as the reviewer, and takes each image's label from its directory name.
"""

import os
import shutil
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from support.center import CenterProcess
from support.command import run_leafwatch
from support.harness import StationHarness
from support.polling import wait_until
from support.scenes import HEALTHY, render_scene, save_image

REVIEWED_PER_LABEL = 30
UNSEEN_PER_LABEL = 30


def render_lettuce_dataset(directory):
    """Every second image gets pale, powdery patches: a symptom that the starter models were not trained on."""
    for seed in range(2 * (REVIEWED_PER_LABEL + UNSEEN_PER_LABEL)):
        scene = render_scene(HEALTHY, seed=5000 + seed)
        image = scene.image
        label = "mildew" if seed % 2 else "healthy"
        if label == "mildew":
            height, width = image.shape[:2]
            noise = np.random.default_rng(seed).normal(size=(24, 32))
            patches = cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
            opacity = np.where(scene.instances > 0, (patches - 0.5).clip(0, 0.6), 0)[..., None]
            image = (image * (1 - opacity) + 225 * opacity).astype(np.uint8)
        split = "reviewed" if seed < 2 * REVIEWED_PER_LABEL else "unseen"
        save_image(image, directory / split / label / f"{seed}.jpg", quality=92)


def copy_mango_dataset(directory):
    dataset_directory = Path(os.environ["LEAFWATCH_DATA"], "mango-disease")
    for split, source_split, count in (("reviewed", "train", REVIEWED_PER_LABEL), ("unseen", "test", UNSEEN_PER_LABEL)):
        for label_directory in (dataset_directory / source_split).iterdir():
            output_directory = directory / split / label_directory.name
            output_directory.mkdir(parents=True)
            image_paths = sorted(label_directory.iterdir())
            stride = len(image_paths) // count
            for image_path in image_paths[::stride][:count]:
                shutil.copy(image_path, output_directory)


def run_checked(*arguments):
    result = run_leafwatch(*arguments, timeout=1800)
    print(result.stderr, result.stdout, file=sys.stderr)
    result.check_returncode()


def list_source_names(split_directory):
    """Return each image's `source`, as a station reports it."""
    return {str(path.relative_to(split_directory)) for path in split_directory.rglob("*.*")}


def inspect_split(harness, center, split):
    """Run the station on a split's images. Return the event of each image's largest plant, by source name."""
    source = {"kind": "folder", "path": split, "loop": True, "interval_s": 0.1}
    harness.configure(source, models={"dir": "models"}, evidence={"healthy_share": 1})
    if not harness.station:
        harness.start()
    source_names = list_source_names(harness.directory / split)

    def has_inspected_all():
        time.sleep(1)  # each poll downloads every event
        return source_names <= {event.get("source") for event in center.list_events()}

    wait_until(has_inspected_all, 300)
    plants = [event for event in center.list_events() if event["type"] == "plant" and event["source"] in source_names]
    plants.sort(key=lambda plant: (plant["area_px"], -plant["seq"]))
    return {plant["source"]: plant for plant in plants}


def submit_review(center, plant_id, label):
    image_id = wait_until(lambda: center.get_json(f"plants/{plant_id}")["views"][0]["picture_id"])
    center.client.put(f"/api/review/{image_id}", json={"label": label}).raise_for_status()


def train_and_swap_model(directory, center):
    export_directory = directory / "export"
    run_checked("center", "export", export_directory, "--config", center.settings_path)
    run_checked("train", "classify", export_directory, "--out", directory / "new")
    run_checked("eval", directory / "new", export_directory, "--against", directory / "models")
    shutil.copy(directory / "new/classify.onnx", directory / "models")
    wait_until(lambda: "potassium" not in center.get_json("stations")[0]["status"]["labels"]["classify"])


def count_outcomes(split_directory, plants_by_source):
    """Count the images by "true label: prediction"."""
    outcomes = Counter()
    for source_name in list_source_names(split_directory):
        plant = plants_by_source.get(source_name, {"verdict": "not found", "diagnosis": None})
        prediction = plant["diagnosis"]["label"] if plant["diagnosis"] else plant["verdict"]
        outcomes[f"{Path(source_name).parent.name}: {prediction}"] += 1
    return dict(sorted(outcomes.items()))


def run_annotation_loop(directory):
    """`directory` holds the splits `reviewed` and `unseen`. Return a one-line summary."""
    (directory / "models").mkdir()
    with StationHarness(directory) as harness, closing(CenterProcess(directory, harness.broker.port).start()) as center:
        start_s = time.monotonic()
        reviewed_plants = inspect_split(harness, center, "reviewed")
        harness.configure({"kind": "simulator", "frame_rate": 0.01}, models={"dir": "models"})  # nearly idle
        for source_name, plant in reviewed_plants.items():
            submit_review(center, plant["plant_id"], label=Path(source_name).parent.name)
        train_and_swap_model(directory, center)
        unseen_plants = inspect_split(harness, center, "unseen")
        minutes = (time.monotonic() - start_s) / 60

        assert harness.is_running
        outcomes = count_outcomes(directory / "unseen", unseen_plants)
        event_counts = Counter(event["label"] for event in harness.subscriber.get_events("disease"))
        return f"{len(reviewed_plants)} reviews, {minutes:.1f} minutes; {outcomes}; events: {dict(event_counts)}"


def main():
    for name, create_dataset in (("simulated_lettuce", render_lettuce_dataset), ("real_mango", copy_mango_dataset)):
        with TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            create_dataset(directory)
            print(f"{name}: {run_annotation_loop(directory)}", flush=True)


if __name__ == "__main__":
    main()
