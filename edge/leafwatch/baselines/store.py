"""Baselines on disk: one directory each, with its sample images and a cache of what the models measured on them."""

import hashlib
import io
import json
import logging
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary
from zipfile import BadZipFile

import numpy as np

from leafwatch.baselines.sample import BaselineSample
from leafwatch.errors import InputError, SettingsError, format_suggestion
from leafwatch.filesystem import write_atomically
from leafwatch.vision.analyzer import PlantAnalyzer
from leafwatch.vision.baseline import AnomalyLimits, Baseline, fit_baseline
from leafwatch.vision.color_cast import ColorCast

MIN_BASELINE_PLANTS = 10
MAX_BASELINE_PLANTS = 300
CACHE_FILE_NAME = "measured.npz"
CACHE_FORMAT = 2  # a cache with another format is rebuilt
NAME_PATTERN = re.compile(r"\w([\w .-]{0,62}\w)?")

# Used if `calibration_dir` is read-only, so that a station does not measure again at each reload.
_MEMORY_CACHE: WeakValueDictionary[tuple[Path, str], Baseline] = WeakValueDictionary()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BaselineStore:
    calibration_dir: Path

    @property
    def root(self) -> Path:
        return self.calibration_dir / "healthy"

    def list_names(self) -> list[str]:
        directory_names = {path.parent.name for path in self.root.glob("*/[!.]*.png")}
        return sorted(name for name in directory_names if NAME_PATTERN.fullmatch(name))

    def list_samples(self, name: str) -> list[Path]:
        if not NAME_PATTERN.fullmatch(name):
            raise SettingsError(
                f"{name!r} cannot name a baseline: use up to 64 letters and digits, with spaces, dots or dashes between"
            )
        return sorted((self.root / name).glob("[!.]*.png"))

    def require_baseline(self, name: str) -> None:
        names = self.list_names()
        if name not in names:
            hint = format_suggestion(name, names) if names else "`leafwatch calibrate healthy` creates one"
            raise SettingsError(f"no baseline {name!r} in {self.root}; {hint}")

    def add_samples(self, name: str, pngs_by_file_name: Mapping[str, bytes]) -> None:
        (self.root / name).mkdir(parents=True, exist_ok=True)
        for file_name, png in pngs_by_file_name.items():
            write_atomically(self.root / name / file_name, png)

    def remove_baseline(self, name: str) -> None:
        self.require_baseline(name)
        shutil.rmtree(self.root / name)

    def load_baseline(self, name: str, analyzer: PlantAnalyzer) -> Baseline:
        """Read the cached baseline, or measure it again if the models, quality settings or samples have changed."""
        sample_paths = self.list_samples(name)
        cache_path = self.root / name / CACHE_FILE_NAME
        cache_key = _compute_cache_key(sample_paths, analyzer)
        baseline = read_cached_baseline(cache_path, name, cache_key) or _MEMORY_CACHE.get((cache_path, cache_key))
        if baseline:
            return baseline
        log.info("measuring the %d plants of baseline '%s' with the current models", len(sample_paths), name)
        baseline = _measure_baseline(name, sample_paths, analyzer)
        try:
            write_atomically(cache_path, serialize_baseline(baseline, cache_key))
        except OSError as error:
            _MEMORY_CACHE[cache_path, cache_key] = baseline
            log.warning("cannot write %s (%s), so it is measured again at each start", cache_path, error.strerror)
        return baseline


def _compute_cache_key(sample_paths: Sequence[Path], analyzer: PlantAnalyzer) -> str:
    hashes = {task: sha256 for task, sha256 in analyzer.models.get_hashes().items() if task != "segment"}
    inputs = [CACHE_FORMAT, hashes, analyzer.quality_settings.model_dump(), [path.name for path in sample_paths]]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def _measure_baseline(name: str, sample_paths: Sequence[Path], analyzer: PlantAnalyzer) -> Baseline:
    predictions = []
    color_casts = []
    for path in sample_paths:
        try:
            sample = BaselineSample.from_file(path)
        except InputError as error:
            raise SettingsError(f"{path}: {error}; delete this file") from error
        (prediction,) = analyzer.run_models(sample.image, [sample.plant])
        if not prediction.quality_issue:
            predictions.append(prediction)
        if sample.color_cast:
            color_casts.append(sample.color_cast)
    if len(predictions) < MIN_BASELINE_PLANTS:
        raise SettingsError(
            f"baseline '{name}' has {len(predictions)} plants that these models can analyze, and needs "
            f"{MIN_BASELINE_PLANTS}: add plants to it, or remove it, with `leafwatch calibrate healthy`"
        )
    return fit_baseline(name, predictions, color_casts, analyzer.models)


def serialize_baseline(baseline: Baseline, cache_key: str) -> bytes:
    """Return the contents of the cache file. Its array names and JSON keys are the stored format."""
    metadata = {
        "key": cache_key,
        "casts": baseline.color_casts,
        "usual": list(baseline.healthy_score_limits.items()),
        "limits": baseline.limits,
    }
    buffer = io.BytesIO()
    np.savez(
        buffer,
        facts=json.dumps(metadata),
        whitening=baseline.whitening,
        tints=baseline.median_chromas,
        embeddings=baseline.embeddings,
    )
    return buffer.getvalue()


def read_cached_baseline(path: Path, name: str, cache_key: str) -> Baseline | None:
    """Return None if the file is missing, corrupt, or was written with another `cache_key`."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            metadata = json.loads(str(arrays["facts"]))
            if metadata["key"] != cache_key:
                return None
            return Baseline(
                name,
                color_casts=tuple(ColorCast(*cast) for cast in metadata["casts"]),
                healthy_score_limits={(task, label): limit for (task, label), limit in metadata["usual"]},
                limits=AnomalyLimits(*metadata["limits"]),
                whitening=arrays["whitening"],
                median_chromas=arrays["tints"],
                embeddings=arrays["embeddings"],
            )
    except OSError, ValueError, KeyError, EOFError, BadZipFile:
        return None
