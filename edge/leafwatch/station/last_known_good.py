"""A copy of the last configuration that worked, stored where it can be found without parsing the settings file."""

import hashlib
import json
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from leafwatch.baselines.store import read_cached_baseline, serialize_baseline
from leafwatch.errors import SettingsError
from leafwatch.filesystem import get_state_home, write_atomically
from leafwatch.inference.model import Model, load_model
from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY, ModelSet, create_threshold_segmenter
from leafwatch.inspector import Inspector
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.settings.fields import ValidationContext
from leafwatch.settings.layout import Layout
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.profiles import CameraProfile, LightProfile
from leafwatch.settings.schema import StationSettings
from leafwatch.station.config_loader import load_snapshot
from leafwatch.station.rejection import Rejection

# These file names, the section names and the keys of the index are a stored format.
INDEX_FILE_NAME = "edition.json"
REJECTION_FILE_NAME = "refused.json"
SECTION_TYPES: dict[str, Any] = {
    "settings": StationSettings,
    "light": LightProfile,
    "camera": CameraProfile,
    "layout": Layout,
}

log = logging.getLogger(__name__)


class LastKnownGoodCache:
    """One directory per settings path: an index, and the models and baselines named by their SHA-256."""

    def __init__(self, settings_path: Path) -> None:
        absolute_path = os.path.abspath(settings_path)  # noqa: PTH100
        path_hash = hashlib.sha256(os.fsencode(absolute_path)).hexdigest()[:16]
        self.directory = get_state_home() / "last-good" / path_hash
        self._index_path = self.directory / INDEX_FILE_NAME
        self._rejection_path = self.directory / REJECTION_FILE_NAME

    def exists(self) -> bool:
        return os.path.exists(self._index_path)  # noqa: PTH110

    def save(self, snapshot: ConfigSnapshot) -> None:
        """Replace the cached configuration. A batch job empties the cache, so that it is never rerun by accident."""
        if snapshot.settings.is_batch_job:
            shutil.rmtree(self.directory, ignore_errors=True)
            return
        try:
            self._write_snapshot(snapshot)
        except OSError as error:
            log.warning("cannot save the last good settings in %s: %s", self.directory, error.strerror)

    def load(self) -> ConfigSnapshot | None:
        """Return None if the cache is empty or unreadable."""
        if not self.exists():
            return None
        try:
            return self._read_snapshot()
        except (OSError, ValueError, KeyError, TypeError, SettingsError) as error:
            log.warning("cannot load the last good settings from %s (%s)", self.directory, type(error).__name__)
            return None

    def save_rejection(self, rejection: Rejection | None) -> None:
        """Record an edit that loads but does not work, so that a restart does not adopt it."""
        with suppress(OSError):
            if rejection and rejection.settings_sha256:
                content = json.dumps({rejection.settings_sha256: rejection.message})
                write_atomically(self._rejection_path, content.encode())
            else:
                self._rejection_path.unlink(missing_ok=True)

    def load_rejection(self, settings_sha256: str) -> str | None:
        """Return the message with which these settings were rejected, if they were."""
        try:
            return str(json.loads(self._rejection_path.read_bytes())[settings_sha256])
        except OSError, ValueError, KeyError:
            return None

    def _write_snapshot(self, snapshot: ConfigSnapshot) -> None:
        """The index is written last, so a crash leaves the previous copy intact."""
        self.directory.mkdir(0o700, parents=True, exist_ok=True)  # the index may contain a password
        models = snapshot.inspector.analyzer.models
        starter_tasks = []
        for model in models.loaded:
            if model.path.parent == STARTER_MODELS_DIRECTORY:
                starter_tasks.append(model.card.task)
            elif not (self.directory / model.sha256).exists():
                file_sha256 = self._write_blob(model.path.read_bytes())
                if file_sha256 != model.sha256:
                    return  # the file has been replaced since it was loaded, so another reload follows
        model_hashes = models.get_hashes()
        baseline_hashes = {
            name: self._write_blob(serialize_baseline(baseline, ""))
            for name, baseline in snapshot.inspector.baselines.items()
        }
        index = {
            "parts": _serialize_config(snapshot.config),
            "models": model_hashes,
            "starters": starter_tasks,
            "baselines": baseline_hashes,
        }
        content = json.dumps(index).encode()
        if not self.exists() or self._index_path.read_bytes() != content:
            write_atomically(self._index_path, content)
        referenced_names = {INDEX_FILE_NAME, REJECTION_FILE_NAME, *model_hashes.values(), *baseline_hashes.values()}
        for path in self.directory.iterdir():
            if path.name not in referenced_names:
                path.unlink()

    def _write_blob(self, content: bytes) -> str:
        """Return the SHA-256 of `content`, which is also its file name."""
        path = self.directory / hashlib.sha256(content).hexdigest()
        if not path.exists():
            write_atomically(path, content)
        return path.name

    def _read_snapshot(self) -> ConfigSnapshot:
        index = json.loads(self._index_path.read_bytes())
        context = ValidationContext(check_paths=False)
        sections = {
            name: SECTION_TYPES[name].model_validate(section, context=context)
            for name, section in index["parts"].items()
        }
        config = StationConfig(**sections)
        models = self._read_models(index, config.settings)
        baselines = {}
        for name, file_name in index["baselines"].items():
            baseline = read_cached_baseline(self.directory / file_name, name, "")
            if baseline:
                baselines[name] = baseline
        # After an upgrade with new starter models, the baselines are fitted again from their images.
        are_baselines_valid = models.get_hashes() == index["models"] and len(baselines) == len(index["baselines"])
        inspector = Inspector(
            config.settings, models, light=config.light, baselines=baselines if are_baselines_valid else None
        )
        return load_snapshot(config, inspector)

    def _read_models(self, index: dict[str, Any], settings: StationSettings) -> ModelSet:
        models_by_task: dict[str, Model[Any]] = {}
        for task, sha256 in index["models"].items():
            if task == "segment" and settings.models.segment != "learned":
                models_by_task[task] = create_threshold_segmenter()
                continue
            is_starter = task in index["starters"]
            path = STARTER_MODELS_DIRECTORY / f"{task}.onnx" if is_starter else self.directory / sha256
            models_by_task[task] = load_model(path, settings.models.threads, settings.models.provider)
        return ModelSet(models_by_task["segment"], models_by_task.get("classify"), models_by_task.get("detect"))


def _serialize_config(config: StationConfig) -> dict[str, Any]:
    """Unlike `model_dump`, this writes the broker passwords unmasked."""
    sections = {}
    for name in SECTION_TYPES:
        section = getattr(config, name)
        if section:
            sections[name] = section.model_dump(mode="json")
    masked_brokers = _list_broker_sections(sections["settings"])
    original_brokers = _list_broker_sections(config.settings.model_dump())
    for masked, original in zip(masked_brokers, original_brokers, strict=True):
        password = original["password"]
        masked["password"] = None if password is None else password.get_secret_value()
    return sections


def _list_broker_sections(settings: dict[str, Any]) -> list[dict[str, Any]]:
    patrol = settings["patrol"] or {}
    position = patrol.get("position") or {}
    return [broker for broker in (settings["mqtt"], position.get("mqtt")) if broker]
