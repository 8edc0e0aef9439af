"""Decides whether an INT8 copy replaces an exported file."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from leafwatch.inference.model import load_model
from leafwatch_train.data.examples import Example, subsample_evenly
from leafwatch_train.export.int8 import write_int8_copy
from leafwatch_train.metrics.latency import measure_latencies_ms
from leafwatch_train.tasks.registry import TASKS

MIN_VAL_IMAGE_COUNT = 50
MIN_SPEEDUP = 1.1  # a smaller one is within the noise of the measurement
MAX_SCORE_LOSS = 0.005
CALIBRATION_IMAGE_COUNT = 16


def quantize_if_faster(path: Path, train_examples: Sequence[Example], val_examples: Sequence[Example]) -> str:
    """Replace `path` if INT8 is faster and loses less than `MAX_SCORE_LOSS` on `val`. Return the reason as text."""
    if len(val_examples) < MIN_VAL_IMAGE_COUNT:
        return (
            f"not tried: val has {len(val_examples)} images, "
            f"and {MIN_VAL_IMAGE_COUNT} are required to detect a score loss of {MAX_SCORE_LOSS}"
        )
    float_model = load_model(path, threads=1)
    card = float_model.card
    task = TASKS[card.task]
    calibration_images = [
        task.create_network_input(card, example.image)
        for example in subsample_evenly(train_examples, CALIBRATION_IMAGE_COUNT)
    ]
    int8_path = path.with_stem("int8")
    write_int8_copy(float_model, calibration_images, int8_path)

    camera_input = task.create_camera_input(card, val_examples[0].image)
    float_ms, int8_ms = measure_latencies_ms([float_model, load_model(int8_path, threads=1)], camera_input)
    latency_text = f"{int8_ms:.1f} ms against {float_ms:.1f}"
    if float_ms < MIN_SPEEDUP * int8_ms:
        return f"not kept: {latency_text}"

    float_score = task.evaluate_model(load_model(path), val_examples).primary_score
    int8_score = task.evaluate_model(load_model(int8_path), val_examples).primary_score
    score_text = f"{int8_score:.3f} on val against {float_score:.3f}"
    if float_score - int8_score >= MAX_SCORE_LOSS:
        return f"not kept: {latency_text}, but {score_text}"
    shutil.copyfile(int8_path, path)
    return f"kept: {latency_text}, and {score_text}"
