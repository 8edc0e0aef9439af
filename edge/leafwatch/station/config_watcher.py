"""Polls a station's files on a separate thread, loads them when they change, and posts the result.

The watcher has no effect on the running station. Other threads reach it only through two queues.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import NamedTuple

from leafwatch.errors import LeafwatchError, SettingsError
from leafwatch.inference.model import IncompleteModelError
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.settings.loader import load_settings, load_station_config
from leafwatch.settings.schema import Settings
from leafwatch.station.config_loader import list_referenced_paths, load_snapshot

POLL_INTERVAL_S = 0.1
DEBOUNCE_S = 0.3  # an editor saves a file in several steps
DEBOUNCE_AFTER_DELETION_S = 1.0  # `rm old.onnx; cp new.onnx .` must not load the starter model in between
INCOMPLETE_MODEL_TIMEOUT_S = 5.0  # from the last write until a truncated model counts as an error
JOIN_TIMEOUT_S = 2.0
RESTART_REQUIRED_KEYS = ("site", "station", "state_dir")


class FileSignature(NamedTuple):
    inode: int
    size_bytes: int
    mtime_ns: int
    ctime_ns: int


@dataclass(frozen=True)
class LoadResult:
    outcome: ConfigSnapshot | Exception
    duration_s: float = 0.0
    is_forced: bool = False  # the load follows `request_reload`


class _Request(Enum):
    RELOAD = auto()
    RETRY = auto()


class ConfigWatcher:
    """`set_active_snapshot`, `request_reload`, `request_retry` and `pop_result` are for other threads."""

    def __init__(self, settings_path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings_path = settings_path
        self._clock = clock
        self._requests: SimpleQueue[_Request | ConfigSnapshot] = SimpleQueue()
        self._results: SimpleQueue[LoadResult] = SimpleQueue()
        self._closing = Event()
        self._thread = Thread(target=self._run_poll_loop, name="config-watcher", daemon=True)

        # After `start`, only the watcher's thread uses these.
        self._active_snapshot: ConfigSnapshot | None = None
        self._watched_settings: tuple[Settings, ...] = ()
        self._signatures = self._read_signatures()
        self._last_change_s = clock()
        self._load_due_s: float | None = None
        self._is_forced = False

    def load_initial_snapshot(self) -> ConfigSnapshot:
        """Load the files on the calling thread, before `start`. Raises `SettingsError`."""
        try:
            self._watch_referenced_files(load_settings(self._settings_path))
            return load_snapshot(load_station_config(self._settings_path))
        except (LeafwatchError, OSError, ValueError) as error:
            raise SettingsError(str(error)) from error

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(JOIN_TIMEOUT_S)

    def set_active_snapshot(self, snapshot: ConfigSnapshot) -> None:
        """Set the snapshot that edits are compared with. Nothing is loaded before the first call."""
        self._requests.put(snapshot)

    def request_reload(self) -> None:
        """Load the files even if they are unchanged. Safe in a signal handler, as `SimpleQueue.put` is reentrant."""
        self._requests.put(_Request.RELOAD)

    def request_retry(self) -> None:
        """Load the files without a debounce delay, unless a load is already scheduled."""
        self._requests.put(_Request.RETRY)

    def pop_result(self) -> LoadResult | None:
        """Return the newest result, and discard the older ones that it supersedes."""
        result = None
        while not self._results.empty():
            result = self._results.get()
        return result

    def poll_files(self) -> None:
        """One iteration of the watcher's thread."""
        now_s = self._clock()
        self._process_requests(now_s)
        signatures = self._read_signatures()
        if signatures != self._signatures:
            has_deleted_file = bool(self._signatures.keys() - signatures.keys())
            self._schedule_load(now_s, DEBOUNCE_AFTER_DELETION_S if has_deleted_file else DEBOUNCE_S)
            self._signatures = signatures
        elif self._active_snapshot and self._load_due_s is not None and now_s >= self._load_due_s:
            self._load_due_s = None
            self._load_and_post(self._active_snapshot)

    def _run_poll_loop(self) -> None:
        while not self._closing.wait(POLL_INTERVAL_S):
            self.poll_files()

    def _process_requests(self, now_s: float) -> None:
        while not self._requests.empty():
            match self._requests.get():
                case ConfigSnapshot() as snapshot:
                    self._active_snapshot = snapshot
                case _Request.RELOAD:
                    self._is_forced = True
                    self._schedule_load(now_s, DEBOUNCE_S)
                case _Request.RETRY if self._load_due_s is None:
                    self._load_due_s = now_s

    def _schedule_load(self, now_s: float, delay_s: float) -> None:
        self._last_change_s = now_s
        self._load_due_s = now_s + delay_s

    def _load_and_post(self, active_snapshot: ConfigSnapshot) -> None:
        start_s = self._clock()
        outcome: ConfigSnapshot | Exception
        try:
            outcome = self._load_edited_snapshot(active_snapshot)
        except Exception as error:  # no file content may stop the station
            outcome = error
        if self._read_signatures() != self._signatures:
            # The next poll schedules another load. Caching a baseline's measurements modifies its directory,
            # so that costs one extra load.
            return
        incomplete_model_deadline_s = self._last_change_s + INCOMPLETE_MODEL_TIMEOUT_S
        if isinstance(outcome, IncompleteModelError) and self._clock() < incomplete_model_deadline_s:
            self._load_due_s = incomplete_model_deadline_s
            return
        self._results.put(LoadResult(outcome, self._clock() - start_s, self._is_forced))
        self._is_forced = False

    def _load_edited_snapshot(self, active_snapshot: ConfigSnapshot) -> ConfigSnapshot:
        active_settings = active_snapshot.settings
        self._watch_referenced_files(active_settings, load_settings(self._settings_path))
        config = load_station_config(self._settings_path)
        changed_keys = [
            key for key in RESTART_REQUIRED_KEYS if getattr(config.settings, key) != getattr(active_settings, key)
        ]
        if changed_keys:
            key_names = " and ".join(changed_keys)
            raise SettingsError(f"{self._settings_path}: a change of {key_names} needs a restart of the station")
        snapshot = load_snapshot(config)
        if snapshot.provenance["models_sha256"] != active_snapshot.provenance["models_sha256"]:
            snapshot.warm_up()
        return snapshot

    def _watch_referenced_files(self, *settings: Settings) -> None:
        """Paths that were already watched keep their previous signature, so no modification is missed."""
        self._watched_settings = settings
        self._signatures = {
            path: self._signatures.get(path, signature) for path, signature in self._read_signatures().items()
        }

    def _read_signatures(self) -> dict[Path, FileSignature]:
        paths = {self._settings_path}
        for settings in self._watched_settings:
            paths.update(list_referenced_paths(settings))
        signatures = {}
        for path in paths:
            with suppress(OSError, ValueError):
                stat = path.stat()
                signatures[path] = FileSignature(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        return signatures
