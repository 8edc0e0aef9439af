"""A GenICam camera as a source. A thread fetches, triggers and reconnects, so a slow consumer does not block it."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from threading import Event, Thread

from leafwatch.capture.genicam.camera import (
    CAMERA_ERRORS,
    Camera,
    CameraError,
    connect_camera,
    find_producers,
    format_camera_error,
)
from leafwatch.capture.genicam.configuration import update_light_profile
from leafwatch.capture.source import (
    POLL_INTERVAL_S,
    CameraStateChange,
    Capture,
    CaptureFailure,
    Frame,
    Source,
    Trigger,
    TriggerQueue,
)
from leafwatch.errors import SettingsError
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.schema import CameraSettings

MAX_QUEUED_FRAMES = 8
BACKPRESSURE_INTERVAL_S = 0.01
CONNECTION_CHECK_INTERVAL_S = 1.0
RECONNECT_INTERVAL_S = 1.0
FRAME_TIMEOUT_S = 3.0
STALL_TIMEOUT_S = 20.0  # device discovery takes a few seconds
TASK_START_TIMEOUT_S = 5.0
TASK_POLL_INTERVAL_S = 0.05  # while waiting for a frame; the caller of `reconfigure` blocks for this long

type CameraTask = Callable[[Camera], None]


class CameraSource(Source):
    def __init__(self, settings: CameraSettings, config: StationConfig) -> None:
        self._settings = settings
        self._config = config
        self._producer_paths = find_producers(settings)
        self._captures: SimpleQueue[Capture | Exception] = SimpleQueue()  # bounded by `_is_queue_full`
        self._triggers = TriggerQueue()
        self._tasks: SimpleQueue[tuple[CameraTask, Future[None]]] = SimpleQueue()
        self._work_available = Event()  # set after a trigger or a task is enqueued
        self._shutdown = Event()
        self._reported_state: CameraStateChange | None = None
        self._is_connected = False
        self._has_accepted_settings = False
        self._base_frame_timeout_s = FRAME_TIMEOUT_S
        self._last_heartbeat_s = time.monotonic()

    @property
    def _frame_timeout_s(self) -> float:
        return self._base_frame_timeout_s + (self._config.light.exposure_us or 0) / 1e6

    @property
    def _is_queue_full(self) -> bool:
        return self._captures.qsize() >= MAX_QUEUED_FRAMES

    @property
    def is_stalled(self) -> bool:
        timeout_s = STALL_TIMEOUT_S + self._frame_timeout_s + self._config.light.settle_ms / 1000
        return time.monotonic() - self._last_heartbeat_s > timeout_s

    @property
    def is_connected(self) -> bool:
        return self._is_connected

    def reconfigure(self, config: StationConfig) -> None:
        if config.light.without_corrections() != self._config.light.without_corrections():
            try:
                self._run_on_camera_thread(lambda camera: update_light_profile(camera.node_map, self._settings, config))
            except CAMERA_ERRORS as error:
                if self._is_connected:
                    raise SettingsError(f"the light profile cannot be applied to the camera now: {error}") from error
                self._has_accepted_settings = False  # they are applied on reconnection
        self._config = config

    def set_max_frame_timeout(self, timeout_s: float | None) -> None:
        self._base_frame_timeout_s = FRAME_TIMEOUT_S if timeout_s is None else min(FRAME_TIMEOUT_S, timeout_s)

    def acquire_camera(self, operation: Callable[[Camera, Callable[[], bool]], None]) -> None:
        """Run `operation(camera, keep_alive)` on the camera thread. No frames are delivered until it returns.

        `operation` must call `keep_alive` frequently, and return once that returns False.
        """

        def keep_alive() -> bool:
            self._record_heartbeat()
            self._fail_pending_triggers("the camera is being calibrated")
            return not self._shutdown.is_set()

        def run_exclusively(camera: Camera) -> None:
            self._captures.put(CameraStateChange(None, is_reserved=True))
            try:
                operation(camera, keep_alive)
            finally:
                self._reported_state = None  # so that the release is reported
                self._report_state(fault=None)

        self._run_on_camera_thread(run_exclusively)

    def submit_trigger(self, trigger: Trigger) -> None:
        if self._settings.trigger == "software":
            self._triggers.submit_trigger(trigger)
            self._work_available.set()
        else:
            super().submit_trigger(trigger)

    def read_captures(self, stop: Event) -> Generator[Capture | None]:
        camera_thread = Thread(target=self._run_connection_loop, name="camera", daemon=True)
        camera_thread.start()
        try:
            while not stop.is_set():
                yield self._dequeue_capture()
        finally:
            self._shutdown.set()
            camera_thread.join()
        self._fail_pending_triggers("the station is stopping")
        while not self._captures.empty():
            yield self._dequeue_capture()

    def _dequeue_capture(self) -> Capture | None:
        try:
            capture = self._captures.get(timeout=POLL_INTERVAL_S)
        except Empty:
            return None
        if isinstance(capture, Exception):
            raise capture
        return capture

    def _run_on_camera_thread(self, task: CameraTask) -> None:
        """Run `task` between two frames, and block until it has finished."""
        if not self._is_connected:
            state = self._reported_state
            raise CameraError(state.fault if state and state.fault else "the camera is not connected")
        future: Future[None] = Future()
        self._tasks.put((task, future))
        self._work_available.set()
        try:
            future.result(TASK_START_TIMEOUT_S)
        except TimeoutError:
            if future.cancel():
                raise CameraError(f"the camera is busy; timed out after {TASK_START_TIMEOUT_S:g} s") from None
            future.result()

    # The methods below run on the camera thread.

    def _run_connection_loop(self) -> None:
        while not self._shutdown.is_set():
            self._record_heartbeat()
            try:
                with connect_camera(self._settings, self._config, self._producer_paths) as camera:
                    self._is_connected = True
                    self._has_accepted_settings = True
                    if self._settings.trigger == "software":
                        self._serve_software_triggers(camera)
                    else:
                        self._receive_frames(camera)
            except Exception as error:
                self._is_connected = False
                if not self._is_recoverable(error):
                    self._captures.put(error)
                    return
                fault = format_camera_error(error)
                self._report_state(fault if isinstance(error, CameraError) else f"the camera does not respond: {fault}")
                self._fail_pending_triggers("the camera is not connected")
                self._shutdown.wait(RECONNECT_INTERVAL_S)

    def _is_recoverable(self, error: Exception) -> bool:
        if isinstance(error, SettingsError):
            # If the camera has accepted these settings before, the cause is an unstable connection.
            return self._has_accepted_settings
        return isinstance(error, CAMERA_ERRORS)

    def _receive_frames(self, camera: Camera) -> None:
        """Deliver the frames of a free-running or hardware-triggered camera."""
        is_triggered = self._settings.trigger == "hardware"
        if is_triggered:
            self._report_state(fault=None)
        frame_rate = self._settings.frame_rate or self._config.camera.frame_rate or 1
        stream_timeout_s = self._frame_timeout_s + 2 / frame_rate
        last_frame_id: int | None = None
        last_frame_s = time.monotonic()
        last_response_s = last_frame_s
        while not self._shutdown.is_set():
            self._record_heartbeat()
            if self._run_pending_tasks(camera):
                last_frame_id = None
                last_frame_s = time.monotonic()
            previous_incomplete_count = camera.incomplete_frame_count
            fetched = camera.fetch_frame(TASK_POLL_INTERVAL_S)
            now_s = time.monotonic()
            if fetched:
                if last_frame_id is not None:
                    self.dropped_frame_count += max(0, fetched.frame_id - last_frame_id - 1)  # the counter may wrap
                last_frame_id = fetched.frame_id
                last_frame_s = now_s
                last_response_s = now_s
                self._report_state(fault=None)
                frame = Frame(
                    fetched.image,
                    f"{camera.name}#{fetched.frame_id}",
                    is_still=is_triggered,
                    timestamp_s=now_s,
                    timestamp_uncertainty_s=now_s - camera.last_empty_poll_s,
                )
                self._enqueue_or_drop(frame)
                continue
            if camera.incomplete_frame_count > previous_incomplete_count:
                self.dropped_frame_count += 1
                if last_frame_id is not None:
                    last_frame_id += 1
                if is_triggered:
                    self._enqueue_or_drop(CaptureFailure(camera.name, "the frame arrived incomplete"))
            if now_s - last_response_s > CONNECTION_CHECK_INTERVAL_S:
                camera.check_connection()
                last_response_s = now_s
            if not is_triggered and now_s - last_frame_s > stream_timeout_s:
                raise CameraError("the camera sends no complete frames; check the cable and the packet size")

    def _serve_software_triggers(self, camera: Camera) -> None:
        """Capture one frame per submitted trigger, and one every `trigger_interval_s` if that is set."""
        self._report_state(fault=None)
        interval_s = self._settings.trigger_interval_s
        next_trigger_s = time.monotonic()
        last_check_s = next_trigger_s
        while not self._shutdown.is_set():
            self._record_heartbeat()
            self._work_available.clear()
            self._run_pending_tasks(camera)
            if self._is_queue_full:  # a requested frame is never dropped, so wait for the consumer
                self._shutdown.wait(BACKPRESSURE_INTERVAL_S)
                continue
            if not self._triggers.empty():
                self._capture_triggered_frame(camera, self._triggers.get())
                continue
            timeout_s = POLL_INTERVAL_S
            if interval_s:
                timeout_s = min(timeout_s, max(0, next_trigger_s - time.monotonic()))
            if self._work_available.wait(timeout_s):
                continue
            now_s = time.monotonic()
            if interval_s and now_s >= next_trigger_s:
                next_trigger_s = max(next_trigger_s + interval_s, now_s)
                self._capture_triggered_frame(camera, None)
            elif now_s - last_check_s > CONNECTION_CHECK_INTERVAL_S:
                camera.check_connection()
                last_check_s = now_s

    def _capture_triggered_frame(self, camera: Camera, trigger: Trigger | None) -> None:
        """Enqueue exactly one capture, also when an exception is raised."""
        capture: Capture = CaptureFailure(camera.name, "the camera sent no complete frame", trigger)
        try:
            previous_incomplete_count = camera.incomplete_frame_count
            timeout_s = self._frame_timeout_s
            deadline_s = time.monotonic() + timeout_s
            camera.send_software_trigger()
            trigger_time_s = time.monotonic()
            if trigger:
                trigger.fired.set()
            while not (fetched := camera.fetch_frame(POLL_INTERVAL_S)):
                if camera.incomplete_frame_count > previous_incomplete_count:
                    self.dropped_frame_count += 1
                    return
                if time.monotonic() > deadline_s:
                    # Reconnecting discards the buffers, so a late frame cannot be matched to the next trigger.
                    raise CameraError(f"the camera did not respond to a trigger within {timeout_s:g} s")
            name = f"{camera.name}#{fetched.frame_id}"
            capture = Frame(fetched.image, name, is_still=True, trigger=trigger, timestamp_s=trigger_time_s)
        finally:
            self._captures.put(capture)

    def _run_pending_tasks(self, camera: Camera) -> bool:
        """Return whether any task ran."""
        has_run = False
        while not self._tasks.empty():
            task, future = self._tasks.get()
            if not future.set_running_or_notify_cancel():
                continue
            has_run = True
            try:
                task(camera)
            except Exception as error:
                future.set_exception(error)
                if isinstance(error, CAMERA_ERRORS):  # the camera's state is unknown, so reconnect
                    raise
            else:
                future.set_result(None)
        return has_run

    def _record_heartbeat(self) -> None:
        self._last_heartbeat_s = time.monotonic()

    def _enqueue_or_drop(self, capture: Frame | CaptureFailure) -> None:
        if not self._is_queue_full:
            self._captures.put(capture)
        elif isinstance(capture, Frame):
            self.dropped_frame_count += 1

    def _report_state(self, fault: str | None) -> None:
        """Enqueue a `CameraStateChange`, unless it equals the last one reported."""
        state = CameraStateChange(fault)
        if state != self._reported_state:
            self._reported_state = state
            self._captures.put(state)

    def _fail_pending_triggers(self, reason: str) -> None:
        while not self._triggers.empty():
            self._captures.put(CaptureFailure("camera", reason, self._triggers.get()))
