"""Measure the speed of the installed commands. Linux only, since it uses the tests' camera and broker.

PYTHONPATH=tests LEAFWATCH_DATA=path/to/datasets python benchmarks/speed.py [--against yolo26n.onnx]
"""

import argparse
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil

from command_cost import measure_command
from leafwatch import read_photo
from leafwatch.cli.bench import STAGES
from leafwatch.geometry import Image
from leafwatch.image_io import list_images
from leafwatch.resizing import resize
from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.scene import FRAME_SIZE, Scene, draw_background
from support.command import LEAFWATCH_EXECUTABLE, BackgroundCommand, write_settings
from support.mosquitto import Mosquitto, Subscriber
from support.photocam import PhotoCam, build_producer
from support.polling import wait_until
from support.scenes import save_image

RUN_DURATION_S = 20
BELT_STEP_PX = 19  # per frame

type Row = tuple[str, str, str]  # title, measurement, target


class StationMeasurement(NamedTuple):
    summary: str
    first_verdict_s: float | None  # from the start of the process to the first plant event at the broker


def render_belt_frames(column_count: int, row_count: int) -> list[Image]:
    """Draw one cycle of an endless belt, with a grid of plants in view."""
    rng = np.random.default_rng(0)
    width, height = FRAME_SIZE
    scene = Scene.from_background(draw_background(rng, "raft", FRAME_SIZE))
    for column, row in np.ndindex(column_count, row_count):
        radius_px = int(0.42 * min(width / column_count, height / row_count))
        sprite = draw_plant(rng, radius_px, Condition.sample(rng, 0.4))
        scene.add_plant(sprite, int((column + 0.5) * width / column_count), int((row + 0.5) * height / row_count))
    return [np.roll(scene.image, -offset, axis=1) for offset in range(0, width, BELT_STEP_PX)]


def measure_station(producer: Path, frames: list[Image], trigger: str = "free_run") -> StationMeasurement:
    with TemporaryDirectory() as name:
        directory = Path(name)
        camera = PhotoCam(producer, directory / "camera", frames)
        broker = Mosquitto(directory).start()
        subscriber = Subscriber(broker.port)
        source = {"kind": "genicam", "producer": str(producer), "trigger": trigger}
        settings_path = write_settings(directory, source, broker.port)
        environment = {"PHOTOCAM_DIR": str(camera.directory)}
        start_s = time.monotonic()
        station = BackgroundCommand(directory, "run", "--config", settings_path, env=environment)
        try:
            wait_until(lambda: "camera is ready" in station.stderr)
            process = psutil.Process(station.process.pid)
            cpu_percent = process.cpu_percent(RUN_DURATION_S)
            # The test camera maps its frames into the station's process, which a real camera would not.
            mappings = [mapping for mapping in process.memory_maps() if not mapping.path.endswith(".rgb")]
            memory_mb = sum(mapping.rss for mapping in mappings) / 2**20
        finally:
            station.stop_with_signal(signal.SIGTERM)
            status = subscriber.wait_until_offline()
            subscriber.close()
            broker.stop()
    summary = f"{cpu_percent:.1f}% of a core, {memory_mb:.0f} MB"
    if status["frames"]:
        summary = f"{status['frames_per_s']:.0f} frames/s, {status['dropped']['frames']} dropped, {summary}"
    plant_messages = [message for message in subscriber.messages if "/events/plant" in message.topic]
    return StationMeasurement(summary, plant_messages[0].timestamp - start_s if plant_messages else None)


def measure_median_duration_s(*arguments: object) -> float:
    return float(np.median([measure_command(*arguments).duration_s for _ in range(5)]))


def measure_inspection(dataset_root: Path, reference_model: Path | None, cores: list[int]) -> str:
    directories = [dataset_root / "lettuce-tipburn/test", dataset_root / "lettuce-scenes/heads"]
    # The first image is only for warm-up, and no image is timed twice.
    frame_count = sum(len(list_images(directory)) for directory in directories) - 1
    command = ["taskset", "-c", ",".join(map(str, cores)), LEAFWATCH_EXECUTABLE]
    command += ["bench", *directories, "--frames", str(frame_count), "--json"]
    if reference_model:
        command += ["--against", reference_model]
    timings = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["scenes"]["photos"]
    summary = f"{timings['total_ms']:.1f} ms"
    if reference_model:
        summary += f" against {timings['against_ms']:.1f} ms: {timings['ratio']:.2f} times the rate"
    stage_timings = ", ".join(f"{stage} {timings[f'{stage}_ms']:.1f}" for stage in STAGES)
    return f"{summary} ({stage_timings})"


def measure_inspection_rows(dataset_root: Path, reference_model: Path | None) -> Iterator[Row]:
    def measure_pinned(cores: list[int]) -> str:
        return measure_inspection(dataset_root, reference_model, cores)

    first_core, second_core, *_ = sorted(os.sched_getaffinity(0))
    target = "2 times, then 4"
    yield "A whole inspection, on one core", measure_pinned([first_core]), target
    yield "One frame on two cores", measure_pinned([first_core, second_core]), target
    with ThreadPoolExecutor(2) as pool:
        _, concurrent_summary = pool.map(measure_pinned, ([first_core], [second_core]))
    yield "Two frames side by side, and the other network likewise", concurrent_summary, target


def measure_command_rows(dataset_root: Path, directory: Path) -> Iterator[Row]:
    producer = build_producer(directory)
    target = "30 frames/s, 0 dropped, 250 MB"
    yield "`run`, 1 passing plant in view", measure_station(producer, render_belt_frames(1, 1)).summary, target
    full_belt = measure_station(producer, render_belt_frames(6, 4))
    yield "`run`, 24 passing plants in view", full_belt.summary, target
    empty_frames = render_belt_frames(0, 0)
    yield "`run`, an empty belt", measure_station(producer, empty_frames).summary, "15%"
    yield "`run`, waiting for a hardware trigger", measure_station(producer, empty_frames, "hardware").summary, "2%"
    yield "`--help`", f"{measure_median_duration_s('--help'):.2f} s", "0.3 s"
    image_paths = list_images(dataset_root / "lettuce-tipburn/train")
    yield "Start to first verdict: `inspect`", f"{measure_median_duration_s('inspect', image_paths[0]):.2f} s", "1.5 s"
    yield "Start to first verdict: `run`, at the broker", f"{full_belt.first_verdict_s:.2f} s", "1.5 s"
    yield measure_large_images(image_paths, directory)


def measure_large_images(image_paths: list[Path], directory: Path) -> Row:
    large_paths = [
        save_image(resize(read_photo(path), 3000, 4000), directory / path.name, quality=90) for path in image_paths
    ]
    cost_of_ten = measure_command("inspect", *large_paths[:10])
    total_cost = measure_command("inspect", *large_paths)
    summary = (
        f"{len(large_paths) / total_cost.duration_s:.1f} a second, in {total_cost.memory_mb:.0f} MB; "
        f"ten of them in {cost_of_ten.memory_mb:.0f} MB"
    )
    return f"`inspect`, {len(large_paths)} JPEGs of 12 megapixels", summary, "10 a second, flat memory"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="an ONNX file to time alternately with the inspection")
    reference_model = parser.parse_args().against
    dataset_root = Path(os.environ["LEAFWATCH_DATA"])
    print("| What | Measured | Aim |\n|---|---|---|")
    with TemporaryDirectory() as directory:
        inspection_rows = measure_inspection_rows(dataset_root, reference_model)
        for row in chain(inspection_rows, measure_command_rows(dataset_root, Path(directory))):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
