"""Adopts, confirms and rolls back configurations. Every method runs on the main thread.

A snapshot from the watcher is pending until it has passed the checks that need no side effect. It is then adopted
between two frames, and stays on trial until it has processed a capture. A failure during the trial restores the
fallback snapshot. Only a confirmed snapshot is saved as the last known good one.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from leafwatch.errors import BrokerError, LeafwatchError, SettingsError
from leafwatch.mqtt.client import create_client
from leafwatch.mqtt.probe import probe_broker
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.settings.mqtt import MqttSettings
from leafwatch.station.background_worker import BackgroundWorker
from leafwatch.station.components import StationComponents
from leafwatch.station.config_watcher import LoadResult
from leafwatch.station.rejection import Rejection
from leafwatch.station.startup import StartupConfig

MIN_RETRY_INTERVAL_S = 10.0
RETRY_INTERVAL_PER_LOAD_DURATION = 20  # limits retries to 5% of one core
MAX_RETRIED_STALL_S = 0.5  # an attempt that blocked the main loop for longer counts as disruptive

log = logging.getLogger(__name__)


class ReloadState(Enum):
    STABLE = auto()  # there is no fallback, so an error ends the station
    ON_TRIAL = auto()  # an error before the first processed capture restores the fallback
    AWAITING_CAMERA = auto()  # like ON_TRIAL, but a working camera was replaced, so a camera fault does too


@dataclass(frozen=True)
class _PendingReload:
    snapshot: ConfigSnapshot
    is_retry: bool
    received_s: float
    load_duration_s: float
    broker_check: Future[None] | None


class ReloadController:
    def __init__(
        self,
        startup: StartupConfig,
        components: StationComponents,
        worker: BackgroundWorker,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`worker` runs what may block for seconds: the broker check, and writes to the last known good cache."""
        self._watcher = startup.watcher
        self._cache = startup.cache
        self._components = components
        self._worker = worker
        self._clock = clock
        self._state = ReloadState.STABLE
        self._fallback: ConfigSnapshot | None = None  # None if and only if the state is STABLE
        self._pending: _PendingReload | None = None
        self._rejection = startup.rejection
        self._retry_due_s = clock() + MIN_RETRY_INTERVAL_S if startup.rejection else None
        self._was_disruptive = False  # whether the latest adoption interrupted inspection
        self._announced_snapshot: ConfigSnapshot | None = startup.snapshot
        self._saved_snapshot = startup.snapshot if startup.rejection else None

    @property
    def state(self) -> ReloadState:
        return self._state

    @property
    def settings_error(self) -> str | None:
        return self._rejection.message if self._rejection else None

    def start(self) -> None:
        """Apply the startup configuration. Raises `LeafwatchError` if a component cannot start."""
        snapshot = self._components.snapshot
        self._save_rejection()
        if snapshot.settings.line:
            snapshot.warm_up()  # the first head has the same deadline as the others
        self._restart_components(snapshot)
        if self._components.apply_light(snapshot.config):
            time.sleep(snapshot.config.light.settle_ms / 1000)
        self._activate_snapshot(snapshot)

    def process_reloads(self, is_broker_connected: bool) -> None:
        """Advance any reload without waiting for I/O on other threads. Call it between two frames."""
        if self._watcher is None:
            return
        result = self._watcher.pop_result()
        if result:
            self._receive_result(result, is_broker_connected)
        if self._pending and self._is_ready_to_adopt(self._pending):
            pending = self._pending
            self._pending = None
            self._validate_and_adopt(pending)
        if self._is_retry_due():
            self._retry_due_s = None
            self._watcher.request_retry()

    def check_camera_fault(self, fault: str) -> None:
        """Raises `SettingsError` if the edit on trial replaced a working camera with this faulty one."""
        if self._state is ReloadState.AWAITING_CAMERA:
            raise SettingsError(f"with the new settings: {fault}")
        if self._state is ReloadState.ON_TRIAL:
            self._announce_snapshot()
        # No configuration can be confirmed without a camera, and an unconfirmed fallback is better than none.
        if self._cache and self._saved_snapshot is None and not self._cache.exists():
            self._save_snapshot()

    def confirm_config(self) -> None:
        """End the trial, if any: the active snapshot has been shown to work."""
        if self._state is not ReloadState.STABLE:
            self._end_trial()
            self._announce_snapshot()
        self._save_snapshot()

    def roll_back(self, error: LeafwatchError) -> None:
        """Restore the fallback. Raises `error` if no edit is on trial, since then no edit has caused it."""
        if self._fallback is None:
            raise error
        self._restore_fallback(self._fallback, self._components.snapshot, error)

    def _receive_result(self, result: LoadResult, is_broker_connected: bool) -> None:
        if self._pending and self._pending.broker_check:
            self._pending.broker_check.cancel()
        self._pending = None
        self._retry_due_s = None
        if result.is_forced:
            self._announced_snapshot = None  # so that a SIGHUP is always answered in the log
        snapshot = result.outcome
        if isinstance(snapshot, Exception):
            self._reject_edit(snapshot, None, attempt_duration_s=result.duration_s)
            return
        active_snapshot = self._components.snapshot
        if snapshot.is_equivalent_to(active_snapshot):
            if self._state is not ReloadState.AWAITING_CAMERA:
                self._announce_snapshot()
            return
        is_retry = self._rejection is not None and self._rejection.settings_sha256 == snapshot.config.compute_sha256()
        broker_check = None
        if snapshot.settings.mqtt != active_snapshot.settings.mqtt:
            # A station that left a working broker for a mistyped one could not report the error.
            requires_connection = is_broker_connected or is_retry
            broker_check = self._worker.submit(partial(_check_broker, snapshot.settings.mqtt, requires_connection))
        self._pending = _PendingReload(snapshot, is_retry, self._clock(), result.duration_s, broker_check)

    def _is_ready_to_adopt(self, pending: _PendingReload) -> bool:
        if pending.broker_check and not pending.broker_check.done():
            return False
        # While `calibrate` or `check` holds the camera, it controls the exposure and the dimmer.
        return not (self._components.camera_state.is_reserved and self._components.changes_light(pending.snapshot))

    def _validate_and_adopt(self, pending: _PendingReload) -> None:
        try:
            if pending.broker_check:
                pending.broker_check.result()
            self._components.validate_roi(pending.snapshot)
        except Exception as error:  # no file content may stop the station
            attempt_duration_s = pending.load_duration_s + self._clock() - pending.received_s
            self._reject_edit(error, pending.snapshot, attempt_duration_s=attempt_duration_s)
        else:
            self._adopt_snapshot(pending.snapshot, pending.is_retry)

    def _adopt_snapshot(self, snapshot: ConfigSnapshot, is_retry: bool) -> None:
        components = self._components
        fallback = self._fallback or components.snapshot
        keeps_source = components.keeps_source(snapshot.config)
        if keeps_source:
            requires_camera = self._state is ReloadState.AWAITING_CAMERA
        else:
            requires_camera = components.camera_state.was_last_connected or is_retry

        start_s = self._clock()
        try:
            self._restart_components(snapshot)
            # The light comes after all else that can fail, so an edit that is rejected for another reason never
            # switches it, and no frame under the new light is inspected with the previous configuration.
            components.apply_light(snapshot.config)
            self._activate_snapshot(snapshot)
        except LeafwatchError as error:
            self._was_disruptive |= self._clock() - start_s > MAX_RETRIED_STALL_S
            self._restore_fallback(fallback, snapshot, error)
            return

        self._fallback = fallback
        self._state = ReloadState.AWAITING_CAMERA if requires_camera else ReloadState.ON_TRIAL
        if keeps_source and (components.camera_state.is_connected or components.is_source_exhausted):
            self.confirm_config()
        elif keeps_source and not requires_camera:
            self._announce_snapshot()

    def _restore_fallback(self, fallback: ConfigSnapshot, failed: ConfigSnapshot, error: LeafwatchError) -> None:
        self._end_trial()
        self._reject_edit(error, failed, is_disruptive=self._was_disruptive)
        self._restart_components(fallback)
        try:
            self._components.apply_light(fallback.config)
        except LeafwatchError as light_error:
            log.warning("cannot restore the previous light profile: %s", light_error)
        self._activate_snapshot(fallback)

    def _restart_components(self, snapshot: ConfigSnapshot) -> None:
        """Replace the source and the mode if `snapshot` requires it. A source that cannot be created stops nothing."""
        self._was_disruptive = False
        new_source = self._components.create_source_if_changed(snapshot.config)
        if new_source or not self._components.keeps_mode(snapshot.config):
            self._was_disruptive = True
            self._components.restart_mode(snapshot, new_source)

    def _activate_snapshot(self, snapshot: ConfigSnapshot) -> None:
        self._components.activate_snapshot(snapshot)
        if self._watcher:
            self._watcher.set_active_snapshot(snapshot)

    def _end_trial(self) -> None:
        self._state = ReloadState.STABLE
        self._fallback = None

    def _announce_snapshot(self) -> None:
        """Report that the files are in use, in the log and by clearing `settings_error`."""
        snapshot = self._components.snapshot
        if self._rejection or snapshot is not self._announced_snapshot:
            log.info("reloaded: settings %.12s are in use", snapshot.provenance["settings_sha256"])
        self._announced_snapshot = snapshot
        if self._rejection:
            self._rejection = None
            self._save_rejection()

    def _reject_edit(
        self,
        error: Exception,
        failed: ConfigSnapshot | None,
        attempt_duration_s: float = 0.0,
        is_disruptive: bool = False,
    ) -> None:
        """`failed` is None if the files did not load."""
        previous = self._rejection
        if failed:
            settings_sha256: str | None = failed.config.compute_sha256()
        else:
            settings_sha256 = previous.settings_sha256 if previous else None
        self._rejection = Rejection.from_error(error, settings_sha256, is_disruptive)
        if previous is None or previous.message != self._rejection.message:
            self._rejection.log_error()
        if self._rejection != previous:
            self._save_rejection()
        retry_interval_s = max(MIN_RETRY_INTERVAL_S, RETRY_INTERVAL_PER_LOAD_DURATION * attempt_duration_s)
        self._retry_due_s = self._clock() + retry_interval_s

    def _is_retry_due(self) -> bool:
        if self._retry_due_s is None or self._clock() < self._retry_due_s:
            return False
        is_disruptive = self._rejection is not None and self._rejection.is_disruptive
        return not is_disruptive or self._components.camera_state.is_faulted

    def _save_snapshot(self) -> None:
        snapshot = self._components.snapshot
        if self._cache and snapshot is not self._saved_snapshot:
            self._saved_snapshot = snapshot
            self._submit_cache_write(partial(self._cache.save, snapshot))

    def _save_rejection(self) -> None:
        if self._cache:
            self._submit_cache_write(partial(self._cache.save_rejection, self._rejection))

    def _submit_cache_write(self, write_cache: Callable[[], None]) -> None:
        future = self._worker.submit(write_cache)
        future.add_done_callback(Future.result)  # nothing awaits it, and `Future` logs what a callback raises


def _check_broker(settings: MqttSettings, requires_connection: bool) -> None:
    """Raises `SettingsError` if the credentials are unusable, or if a required connection fails."""
    create_client(settings)
    if requires_connection:
        try:
            probe_broker(settings)
        except BrokerError as error:
            raise SettingsError(f"mqtt: {error}") from error
