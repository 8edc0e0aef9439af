"""`leafwatch calibrate healthy`."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Event

from leafwatch.baselines.calibrator import BaselineCalibrator, CalibrationReport
from leafwatch.baselines.store import MAX_BASELINE_PLANTS, BaselineStore
from leafwatch.capture.factory import create_source
from leafwatch.capture.light import open_light
from leafwatch.capture.source import CameraStateChange, CaptureFailure, Frame, Source
from leafwatch.capture.video import VideoSource, is_video
from leafwatch.control.client import connect_to_station
from leafwatch.errors import InputError, SettingsError, escape_unprintable
from leafwatch.image_io import list_images, read_photo
from leafwatch.progress import track_progress
from leafwatch.settings.loader import load_light_profile, load_settings, load_station_config
from leafwatch.settings.schema import CameraSettings, FolderSettings, VideoSettings
from leafwatch.signals import install_signal_handlers
from leafwatch.tracking.stream_inspector import StreamInspector
from leafwatch.tracking.track import TrackResult
from leafwatch.vision.analyzer import PlantAnalyzer
from leafwatch.vision.correction import ImageCorrection

MAX_LISTED_SOURCES = 5

log = logging.getLogger(__name__)


def list_baselines(config: Path | None) -> None:
    store = BaselineStore(load_settings(config).calibration_dir)
    names = store.list_names()
    for name in names:
        print(f"{name}: {len(store.list_samples(name))} plants, in {store.root / name}")
    if not names:
        log.info("no baselines in %s", store.root)


def remove_baseline(config: Path | None, name: str) -> None:
    settings = load_settings(config)
    if name == settings.baseline:
        raise SettingsError(f"{config} selects the baseline {name!r}; remove its 'baseline' key first")
    BaselineStore(settings.calibration_dir).remove_baseline(name)
    print(f"removed {name}")


def calibrate_baseline(
    paths: Sequence[Path], name: str, config: Path | None, models: Path | None, target_plant_count: int
) -> int:
    """Add plants from `paths`, or else from the configured source, and return the exit code."""
    settings = load_settings(config)
    analyzer = PlantAnalyzer.from_settings(settings, models)
    calibrator = BaselineCalibrator(name, BaselineStore(settings.calibration_dir), analyzer)
    correction = ImageCorrection(load_light_profile(settings))
    if not paths and isinstance(settings.source, FolderSettings | VideoSettings):
        paths = [settings.source.path]
    if paths:
        failure_count = _add_files(calibrator, correction, paths)
    elif config and settings.source:
        failure_count = _add_live_frames(calibrator, correction, config, target_plant_count)
    else:
        raise SettingsError("pass images of healthy plants, or --config with a camera as its source")
    _print_report(calibrator.finish(), calibrator.store)
    return 1 if failure_count else 0


def _add_files(calibrator: BaselineCalibrator, correction: ImageCorrection, paths: Sequence[Path]) -> int:
    """Return the number of unreadable files and frames."""
    files = [file for path in paths for file in (list_images(path) if path.is_dir() else [path])]
    # `calibrate healthy .` would otherwise include the stored samples.
    store_root = calibrator.store.root.resolve()
    files = [file for file in files if store_root not in file.resolve().parents]
    if not files:
        raise InputError(f"no JPEG, PNG, TIFF or BMP images in {', '.join(map(str, paths))}")
    failure_count = 0
    for file in track_progress(files, "calibrating", len(files)):
        try:
            if is_video(file):
                source = VideoSource(VideoSettings(path=file.absolute()))
                failure_count += _add_frames(calibrator, correction, source, Event())
            else:
                calibrator.add_image(correction(read_photo(file)), str(file))
        except InputError as error:
            failure_count += 1
            log.error("%s: %s", escape_unprintable(str(file)), error)
        if calibrator.is_full:
            break
    return failure_count


def _add_live_frames(
    calibrator: BaselineCalibrator, correction: ImageCorrection, config: Path, target_plant_count: int
) -> int:
    """Read from the running station if there is one, or else open the source. Return the number of failed captures."""
    station_config = load_station_config(config)
    settings = station_config.settings
    log.info("show the camera %d different healthy plants; Ctrl-C ends with those seen so far", target_plant_count)
    client = connect_to_station(settings)
    if client:
        with closing(client):
            return _add_frames(calibrator, correction, client, install_signal_handlers(), target_plant_count)
    camera = settings.source
    if isinstance(camera, CameraSettings) and camera.trigger == "software" and not camera.trigger_interval_s:
        # Nothing sends triggers during calibration, and tracking a stream adds each passing plant once.
        free_running_camera = camera.model_copy(update={"trigger": "free_run"})
        station_config = replace(station_config, settings=settings.model_copy(update={"source": free_running_camera}))
    source = create_source(station_config)
    with open_light(settings.light, station_config.light):
        return _add_frames(calibrator, correction, source, install_signal_handlers(), target_plant_count)


def _add_frames(
    calibrator: BaselineCalibrator,
    correction: ImageCorrection,
    source: Source,
    stop: Event,
    target_plant_count: int = MAX_BASELINE_PLANTS,
) -> int:
    """Return the number of failed captures."""
    stream = StreamInspector(calibrator.analyzer, correction, segment_plants=calibrator.segment_plants)
    failure_count = 0

    def add_tracks(tracks: Sequence[TrackResult]) -> None:
        for track in tracks:
            has_untruncated_view = track.view_count > 1 or not track.result.plant.is_truncated
            if has_untruncated_view and calibrator.added_count < target_plant_count:
                calibrator.add_plant(track.frame.image, track.result, track.frame.source)

    with closing(source.read_captures(stop)) as captures:
        for capture in captures:
            previous_count = calibrator.added_count
            match capture:
                case Frame(is_still=True):
                    calibrator.add_image(correction(capture.image), capture.source)
                case Frame():
                    add_tracks(stream.process_frame(capture).results)
                case CaptureFailure():
                    failure_count += 1
                    log.error("%s: %s", escape_unprintable(capture.source), capture.error)
                case CameraStateChange(fault=str(fault)):
                    raise InputError(fault)
            if calibrator.added_count > previous_count:
                log.info("%d plants", calibrator.added_count)
            if calibrator.added_count >= target_plant_count or calibrator.is_full:
                break
    add_tracks(stream.finish())
    return failure_count


def _print_report(report: CalibrationReport, store: BaselineStore) -> None:
    baseline = report.baseline
    directory = store.root / baseline.name
    print(f"{baseline.name}: {baseline.plant_count} plants, {report.added_count} of them new, in {directory}")
    if baseline.color_casts:
        print("  the colour cast of their light is corrected from now on")
    for reason, count in report.skipped_counts.items():
        print(f"  skipped, {reason.replace('_', ' ')}: {count}")
    for label, sources in report.sources_by_finding.items():
        limit = max(
            score for (_, signal_label), score in baseline.healthy_score_limits.items() if signal_label == label
        )
        listed_sources = ", ".join(list(dict.fromkeys(sources))[:MAX_LISTED_SOURCES])
        print(escape_unprintable(f"  the models found {label} on {len(sources)} of them: {listed_sources}"))
        print(f"    On such plants, a score up to {limit:.2f} now counts as healthy.")
    if report.sources_by_finding:
        print("  If any of them is affected, remove this baseline and calibrate it again without them.")
