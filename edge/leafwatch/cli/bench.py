"""`leafwatch bench`."""

import itertools
import json
import resource
import statistics
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from rich.console import Console
from rich.table import Table

from leafwatch.cli.reference_model import ReferenceModel
from leafwatch.errors import InputError
from leafwatch.geometry import Image
from leafwatch.image_io import list_images, read_photo
from leafwatch.inference.session import count_usable_cores
from leafwatch.inspector import Inspector
from leafwatch.progress import track_progress
from leafwatch.resizing import resize
from leafwatch.settings.loader import load_settings
from leafwatch.simulator.scene import FRAME_SIZE, Layout, draw_scene

STAGES = ("quality", "segment", "classify", "detect", "compare")


class StageTimer:
    def __init__(self) -> None:
        self.durations_ms: dict[str, float] = {}

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        start_s = time.perf_counter()
        try:
            yield
        finally:
            self.durations_ms[name] = 1000 * (time.perf_counter() - start_s)


def print_benchmark(
    image_paths: Sequence[Path],
    config: Path | None,
    models: Path | None,
    frame_count: int,
    reference_path: Path | None,
    as_json: bool,
) -> None:
    settings = load_settings(config)
    reference = None
    if reference_path:
        reference = ReferenceModel(reference_path, settings.models.threads, settings.models.provider)
    timer = StageTimer()
    inspector = Inspector(settings, models)
    inspector.analyzer = replace(inspector.analyzer, time_stage=timer.time_stage)
    if image_paths:
        scenes = {"photos": _cycle_images(image_paths)}
    else:
        scenes = {"one head": _generate_scenes("head"), "raft": _generate_scenes("raft")}
    results = {
        name: _time_inspection(inspector, timer, name, images, frame_count, reference)
        for name, images in scenes.items()
    }
    max_rss_per_mb = 2**20 if sys.platform == "darwin" else 2**10
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / max_rss_per_mb
    if as_json:
        width, height = FRAME_SIZE
        summary = {"width": width, "height": height, "cores": count_usable_cores(), "peak_memory_mb": round(peak_mb)}
        print(json.dumps(summary | {"scenes": results}))
    else:
        Console().print(_build_table(results, frame_count, reference))
        print(f" peak memory {peak_mb:.0f} MB, cores {count_usable_cores()}")


def _build_table(
    results: Mapping[str, Mapping[str, float]], frame_count: int, reference: ReferenceModel | None
) -> Table:
    width, height = FRAME_SIZE
    table = Table(f"{width}x{height}, median of {frame_count} frames", box=None)
    for name in results:
        table.add_column(name, justify="right")
    row_titles = {
        "plants": "plants in view",
        **{f"{stage}_ms": f"{stage}, ms" for stage in STAGES},
        "total_ms": "whole inspection, ms",
        "frames_per_s": "frames per second",
    }
    if reference:
        row_titles["against_ms"] = f"the other network at {'x'.join(map(str, reference.shape))}, ms"
        row_titles["ratio"] = "times its rate"
    for key, title in row_titles.items():
        digits = 0 if key in ("plants", "frames_per_s") else 1
        table.add_row(title, *(f"{result[key]:.{digits}f}" for result in results.values()))
    return table


def _time_inspection(
    inspector: Inspector,
    timer: StageTimer,
    scene_name: str,
    images: Iterable[Image],
    frame_count: int,
    reference: ReferenceModel | None,
) -> dict[str, float]:
    """Return the medians over `frame_count` frames, after one warm-up frame."""
    samples = []
    for image in track_progress(itertools.islice(images, frame_count + 1), f"timing {scene_name}", frame_count + 1):
        timer.durations_ms = dict.fromkeys(STAGES, 0.0)
        with timer.time_stage("total"):
            plant_count = len(inspector.inspect(image).plants)
        if reference:  # interleaved, so that system load affects both equally
            with timer.time_stage("against"):
                reference.run()
        samples.append({f"{stage}_ms": ms for stage, ms in timer.durations_ms.items()} | {"plants": plant_count})
    medians = {key: round(statistics.median(sample[key] for sample in samples[1:]), 2) for key in samples[0]}
    medians["frames_per_s"] = round(1000 / medians["total_ms"], 1)
    if reference:
        medians["ratio"] = round(medians["against_ms"] / medians["total_ms"], 2)
    return medians


def _generate_scenes(layout: Layout) -> Iterator[Image]:
    """Rendering is slower than inspection, so each scene is also yielded in its three flipped forms."""
    for index in itertools.count():
        image = draw_scene(0, layout, index).image
        yield image
        yield from (cv2.flip(image, axis) for axis in (0, 1, -1))


def _cycle_images(paths: Sequence[Path]) -> Iterator[Image]:
    """Yield the images endlessly, rotated to landscape and resized to `FRAME_SIZE`."""
    image_paths = [image_path for path in paths for image_path in (list_images(path) if path.is_dir() else [path])]
    if not image_paths:
        raise InputError(f"no images to time in {', '.join(map(str, paths))}")
    for path in itertools.cycle(image_paths):
        try:
            image = read_photo(path)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if image.shape[0] > image.shape[1]:
            image = np.rot90(image)
        yield resize(np.ascontiguousarray(image), *FRAME_SIZE)
