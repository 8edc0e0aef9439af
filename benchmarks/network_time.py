"""Inference time of the three networks on one head and one thread, interleaved with a reference network.

LEAFWATCH_DATA=path/to/datasets python benchmarks/network_time.py yolo26n.onnx
"""

import os
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from leafwatch import Inspector, read_photo
from leafwatch.cli.reference_model import ReferenceModel
from leafwatch.geometry import Box
from leafwatch.image_io import list_images
from leafwatch.inference.model_set import ModelSet, load_models
from leafwatch.simulator.scene import FRAME_SIZE


@dataclass
class TimedSession:
    session: object
    elapsed_s: float = 0.0

    def run(self, output_names, feed):
        started_s = time.perf_counter()
        outputs = self.session.run(output_names, feed)
        self.elapsed_s += time.perf_counter() - started_s
        return outputs


def create_frame(path):
    """Return the head's square image at its own scale, on a camera's frame of its corner's color."""
    head = read_photo(path)
    width, height = FRAME_SIZE
    frame = np.full((height, width, 3), np.median(head[:40, :40], (0, 1)), np.uint8)
    frame[Box.from_image(head).translate((width - head.shape[1]) // 2, 0).slices] = head
    return frame


def measure_networks(data_directory, reference_path):
    models = [replace(model, session=TimedSession(model.session)) for model in load_models(threads=1).loaded]
    inspector = Inspector(models=ModelSet(*models), baselines={})
    reference = ReferenceModel(reference_path, threads=1)
    rows = []
    for path in list_images(data_directory / "lettuce-scenes/heads"):
        frame = create_frame(path)
        for model in models:
            model.session.elapsed_s = 0.0
        inspector.analyzer.analyze_plants(frame, inspector.analyzer.segment_plants(frame).plants[:1])
        started_s = time.perf_counter()
        reference.run()
        rows.append([*(model.session.elapsed_s for model in models), time.perf_counter() - started_s])
    *network_ms, reference_ms = 1000 * np.median(rows[1:], 0)
    by_task = ", ".join(f"{model.card.task} {ms:.1f}" for model, ms in zip(models, network_ms, strict=True))
    return f"{sum(network_ms):.1f} ms against {reference_ms:.1f} ms: {sum(network_ms) / reference_ms:.2f} ({by_task})"


if __name__ == "__main__":
    print(measure_networks(Path(os.environ["LEAFWATCH_DATA"]), Path(sys.argv[1])))
