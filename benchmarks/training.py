"""`leafwatch train` with default options on each public dataset, scored by `leafwatch eval` on its `test` split.

LEAFWATCH_DATA=path/to/datasets python benchmarks/training.py [ROW...] [--out DIR] [--against yolo26n.onnx]
"""

import argparse
import json
import os
import random
import shutil
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from command_output import capture_command_output
from leafwatch.cli.reference_model import ReferenceModel
from leafwatch.image_io import list_images, read_photo
from leafwatch.inference.model import load_model
from leafwatch_train.metrics.latency import measure_latencies_ms
from leafwatch_train.tasks.registry import TASKS


class Row(NamedTuple):
    task: str
    dataset_name: str
    target_score: float
    images_per_class: int | None = None  # None trains on the whole dataset


ROWS = {
    "banana": Row("classify", "banana-deficiency", 0.72),
    "mango": Row("classify", "mango-disease", 0.99),
    "cotton": Row("classify", "cotton-disease", 0.94),
    "mango-20": Row("classify", "mango-disease", 0.95, images_per_class=20),
    "tipburn": Row("detect", "lettuce-tipburn", 0.50),
    "coffee": Row("detect", "coffee-lesions", 0.85),
    "komatsuna": Row("segment", "komatsuna-masks", 0.93),
}


def copy_random_subset(source_directory, target_directory, images_per_class):
    """Write a small dataset without splits, as a new user would have."""
    rng = random.Random(0)
    for class_directory in sorted(path for path in source_directory.iterdir() if path.is_dir()):
        (target_directory / class_directory.name).mkdir(parents=True, exist_ok=True)
        for path in rng.sample(list_images(class_directory), images_per_class):
            shutil.copyfile(path, target_directory / class_directory.name / path.name)


def measure_latency(model, image, reference_path):
    """Return table cells with the model's latency in ms, and its ratio to the reference model's."""
    camera_input = TASKS[model.card.task].create_camera_input(model.card, image)
    if not reference_path:
        (latency_ms,) = measure_latencies_ms([model], camera_input)
        return f"{latency_ms:.1f}", ""
    reference = ReferenceModel(reference_path, threads=1)
    reference_adapter = SimpleNamespace(run=lambda _: reference.run())
    latency_ms, reference_ms = measure_latencies_ms([model, reference_adapter], camera_input)
    return f"{latency_ms:.1f}", f"{latency_ms / reference_ms:.2f}"


def measure_row(name, output_directory, reference_path):
    row = ROWS[name]
    dataset_directory = Path(os.environ["LEAFWATCH_DATA"]) / row.dataset_name
    training_directory = dataset_directory
    if row.images_per_class:
        training_directory = output_directory / f"{name}-photos"
        copy_random_subset(dataset_directory / "train", training_directory, row.images_per_class)
    model_directory = output_directory / name
    started_s = time.monotonic()
    capture_command_output("train", row.task, training_directory, "--out", model_directory)
    elapsed_minutes = (time.monotonic() - started_s) / 60

    metric = TASKS[row.task].primary_metric
    score = json.loads(capture_command_output("eval", model_directory, dataset_directory, "--json"))[metric]
    model = load_model(model_directory / f"{row.task}.onnx", threads=1)
    size_mb = model.path.stat().st_size / 1e6
    cells = [name, metric, f"{score:.3f}", f"{row.target_score:.2f}", f"{elapsed_minutes:.1f}", f"{size_mb:.1f}"]
    cells += measure_latency(model, read_photo(list_images(dataset_directory)[0]), reference_path)
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", choices=ROWS, help=f"of: {', '.join(ROWS)}. Default: all")
    parser.add_argument("--out", type=Path, help="keep the models and reports in this directory")
    parser.add_argument("--against", type=Path, help="an ONNX file to time beside each model")
    arguments = parser.parse_args()
    print(f"| Row | Measure | Score | Target | Minutes | MB | ms | Of the other's time |\n|---|---|{'--:|' * 6}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in arguments.rows or ROWS:
            print(measure_row(name, arguments.out or Path(temporary_directory), arguments.against), flush=True)


if __name__ == "__main__":
    main()
