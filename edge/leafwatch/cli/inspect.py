"""`leafwatch inspect`."""

import json
import statistics
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

from leafwatch.capture.source import CaptureFailure, Frame
from leafwatch.capture.video import VideoSource, is_video
from leafwatch.cli.formatting import format_plant
from leafwatch.cli.image_output import OutputImageWriter, generate_unique_stems
from leafwatch.codes import QualityIssue, select_worst_verdict
from leafwatch.errors import InputError, escape_unprintable
from leafwatch.image_io import enable_block_cache, list_images, read_photo
from leafwatch.inference.session import count_usable_cores
from leafwatch.inspector import Inspector, Quality, Result
from leafwatch.progress import track_progress
from leafwatch.settings.loader import load_settings
from leafwatch.settings.schema import VideoSettings
from leafwatch.tracking.stream_inspector import StreamInspector
from leafwatch.tracking.track import TrackResult

MAX_WORKERS = 8

Record = dict[str, Any]  # one line of `--json`, or one plant in it


def inspect_paths(
    paths: Sequence[Path],
    config: Path | None,
    models: Path | None,
    as_json: bool,
    overlays: Path | None,
    masks: Path | None,
    baseline: str | None,
) -> int:
    """Print one record per input, and return the exit code."""
    writer = OutputImageWriter(overlays, masks)
    inputs = [input_path for path in paths for input_path in _list_inputs(path, writer)]
    worker_count = 1 if any(map(is_video, inputs)) else min(len(inputs), count_usable_cores(), MAX_WORKERS)
    settings = load_settings(config)
    settings = settings.model_copy(update={"baseline": baseline or settings.baseline})
    # One image per core is much faster than several threads inside one small network.
    inspector = Inspector(settings, models, threads=1 if worker_count > 1 else None)
    enable_block_cache(worker_count)
    stems = list(generate_unique_stems(inputs))
    writer.prepare_directories(stems)

    def inspect_input(path: Path, stem: str) -> Record:
        try:
            if path.is_dir():
                raise InputError("no JPEG, PNG, TIFF or BMP images in this directory")
            if is_video(path):
                record = _inspect_video(inspector, path, stem, writer, show_progress=len(inputs) == 1)
            else:
                record = _inspect_image(inspector, path, stem, writer)
        except InputError as error:
            record = {"error": str(error)}
        return {"source": str(path)} | record

    records = _map_in_order(inspect_input, zip(inputs, stems, strict=True), worker_count)
    exit_code = 0
    for record in track_progress(records, "inspecting", len(inputs)) if len(inputs) > 1 else records:
        if "error" in record:
            exit_code = 1
        if as_json:
            print(json.dumps(record), flush=True)
        else:
            _print_text(record)
    return exit_code


def _list_inputs(path: Path, writer: OutputImageWriter) -> list[Path]:
    """A directory without images is returned itself, so that its error is reported in order."""
    if not path.is_dir():
        return [path]
    return [image_path for image_path in list_images(path) if not writer.is_own_output(image_path)] or [path]


def _map_in_order(
    inspect_input: Callable[[Path, str], Record], jobs: Iterable[tuple[Path, str]], worker_count: int
) -> Iterator[Record]:
    if worker_count == 1:  # on this thread, so that Ctrl-C interrupts a long video
        yield from (inspect_input(path, stem) for path, stem in jobs)
        return
    pending: deque[Future[Record]] = deque()
    with ThreadPoolExecutor(worker_count) as pool:
        for path, stem in jobs:
            pending.append(pool.submit(inspect_input, path, stem))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def _inspect_image(inspector: Inspector, path: Path, stem: str, writer: OutputImageWriter) -> Record:
    image = inspector.correction(read_photo(path))
    result = inspector.inspect_corrected(image)
    writer.write_images(stem, image, result)
    return result.to_dict()


def _inspect_video(
    inspector: Inspector, path: Path, stem: str, writer: OutputImageWriter, show_progress: bool
) -> Record:
    source = VideoSource(VideoSettings(path=path.absolute()))
    stream = StreamInspector(inspector.analyzer, inspector.correction, waits_for_motion=True)
    plants: list[Record] = []
    quality_issues: list[QualityIssue] = []
    record: Record = {"frames": 0}

    def add_plants(tracks: Sequence[TrackResult]) -> None:
        for track in tracks:
            frame_number = int(track.frame.source.rpartition("#")[2])
            plants.append(track.result.to_dict() | {"frame": frame_number, "views": track.view_count})
            single_plant = Result(record["width"], record["height"], Quality(None), [track.result])
            writer.write_images(f"{stem}.plant-{len(plants)}", track.frame.image, single_plant)

    captures = source.read_captures(Event())
    for capture in track_progress(captures, "inspecting frames", source.capture_count) if show_progress else captures:
        if isinstance(capture, CaptureFailure):
            record["error"] = capture.error
        elif isinstance(capture, Frame):
            record["frames"] += 1
            record["width"] = capture.image.shape[1]
            record["height"] = capture.image.shape[0]
            update = stream.process_frame(capture)
            if update.segmentation.quality_issue:
                quality_issues.append(update.segmentation.quality_issue)
            add_plants(update.results)
    add_plants(stream.finish())

    is_mostly_unusable = 2 * len(quality_issues) > record["frames"]
    verdicts = [plant["verdict"] for plant in plants]
    if is_mostly_unusable or "error" in record or (quality_issues and not plants):
        verdicts.append("unsure")
    return record | {
        "unusable_frames": len(quality_issues),
        "quality": {
            "ok": not is_mostly_unusable,
            "reason": statistics.mode(quality_issues) if is_mostly_unusable else None,
        },
        "verdict": select_worst_verdict(verdicts),
        "plants": plants,
    }


def _print_text(record: Record) -> None:
    source = escape_unprintable(record["source"])
    if "error" in record:
        print(f"error: {source}: {escape_unprintable(record['error'])}", file=sys.stderr, flush=True)
    if "plants" not in record:
        return
    plants = record["plants"]
    quality_issue = record["quality"]["reason"]
    if quality_issue:
        summary = f"the image is unusable: {quality_issue.replace('_', ' ')}"
    else:
        summary = "1 plant" if len(plants) == 1 else f"{len(plants)} plants"
    print(f"{source}: {record['verdict']}, {summary}")
    for plant in plants:
        print(f"  {plant['box']!s:24} {escape_unprintable(format_plant(plant))}")
    sys.stdout.flush()
