"""`leafwatch accept`: runs the acceptance test on a directory of labeled images, and prints the report."""

import hashlib
import json
import logging
import platform
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from leafwatch.baselines.store import BaselineStore
from leafwatch.errors import InputError, SettingsError, escape_unprintable
from leafwatch.image_io import read_photo
from leafwatch.inference.session import count_usable_cores
from leafwatch.inspector import Inspector
from leafwatch.progress import track_progress
from leafwatch.settings.line import LineSettings
from leafwatch.settings.loader import compute_settings_sha256, load_settings
from leafwatch.sorting.acceptance import list_labeled_images, run_trial
from leafwatch.sorting.acceptance_report import Report, format_report, summarize_trials
from leafwatch.sorting.grader import Grader

log = logging.getLogger(__name__)


def run_acceptance_test(
    config: Path, directory: Path, recipe: int, rate_limits: Mapping[str, float | None], as_json: bool
) -> int:
    """Return the exit code: 1 if an image is unreadable or a rate exceeds its entry in `rate_limits`."""
    settings = load_settings(config)
    settings_sha256 = compute_settings_sha256(config)
    line = settings.line or LineSettings()
    inspector = Inspector(settings)
    grader = Grader(inspector, line)
    if recipe not in grader.recipes:
        raise SettingsError(f"{config} has no recipe {recipe}; it has {', '.join(map(str, grader.recipes))}")

    labeled_images = list_labeled_images(directory, grader.get_grades(recipe), line.unsure_grade)
    trials = []
    image_hashes = []
    errors_by_path = {}
    for expected in track_progress(labeled_images, "grading", len(labeled_images)):
        try:
            trials.append(run_trial(grader, recipe, inspector.correction(read_photo(expected.path)), expected))
            image_hashes.append(expected.grade + hashlib.sha256(expected.path.read_bytes()).hexdigest())
        except InputError as error:
            errors_by_path[str(expected.path)] = str(error)
            log.error("%s", escape_unprintable(f"{expected.path}: {error}"))
    if not trials:
        raise InputError(f"{directory}: none of the {len(labeled_images)} images could be read")

    analyzer = grader.analyzers[recipe]
    store = BaselineStore(settings.calibration_dir)
    samples_by_baseline = {
        baseline.name: {path.name for path in store.list_samples(baseline.name)} for baseline in analyzer.baselines
    }
    baseline_sample_names = {name for names in samples_by_baseline.values() for name in names}
    cards = [model.card for model in (analyzer.models.classify, analyzer.models.detect) if model]
    untested_labels = [label for card in cards for label in card.finding_labels if label not in card.tested_on_real]
    report: Report = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "station": "/".join(filter(None, (settings.site, settings.station))) or None,
        "version": version("leafwatch"),
        "device": f"{platform.machine()}, {count_usable_cores()} cores",
        "recipe": recipe,
        **summarize_trials(trials, rate_limits, line.deadline_ms),
        "unreadable": errors_by_path,
        "taught": sum(not trial.sample_names.isdisjoint(baseline_sample_names) for trial in trials),
        "never_tested_on_real": untested_labels,
        "settings_sha256": settings_sha256,
        "models_sha256": analyzer.models.get_hashes(),
        "baselines_sha256": {name: _hash_unordered(samples) for name, samples in samples_by_baseline.items()},
        "photos_sha256": _hash_unordered(image_hashes),
    }
    if as_json:
        print(json.dumps(report))
    else:
        print("\n".join(map(escape_unprintable, format_report(report))))
    exceeds_limit = any(report[name]["is_met"] is False for name in rate_limits)
    return 1 if errors_by_path or exceeds_limit else 0


def _hash_unordered(items: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(items)).encode()).hexdigest()
