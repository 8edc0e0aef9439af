"""The station's main loop: read a capture, let the mode process it, and hand the events to the writer."""

import logging
import time
from contextlib import ExitStack, closing
from threading import Event
from types import MappingProxyType

import cv2

from leafwatch.capture.source import CameraStateChange, Capture, CaptureFailure, Frame, Source
from leafwatch.control.server import ControlServer
from leafwatch.errors import CommandRejectedError, LeafwatchError
from leafwatch.messages.commands import ReplayCommand
from leafwatch.mqtt.client import create_client
from leafwatch.mqtt.publisher import Publisher
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.schema import FolderSettings, VideoSettings, is_endless
from leafwatch.station.background_worker import BackgroundWorker
from leafwatch.station.command_queue import NO_SOURCE_REASON, CommandQueue, QueueEntry, RejectedTrigger
from leafwatch.station.components import StationComponents
from leafwatch.station.event_sink import EventSink
from leafwatch.station.reload_controller import ReloadController
from leafwatch.station.startup import StartupConfig
from leafwatch.station.status import StatusCollector, StatusSnapshot
from leafwatch.storage.store import EventStore
from leafwatch.storage.writer import BatchWriter
from leafwatch.systemd import SystemdNotifier

PUBLISHER_STALL_TIMEOUT_S = 120.0  # a name lookup and a TLS handshake may each take long
WRITER_STALL_TIMEOUT_S = 60.0

log = logging.getLogger(__name__)


class Station:
    """Runs once. No other thread calls into it: they use the `CommandQueue` and the `StatusCollector`."""

    def __init__(self, startup: StartupConfig, source_override: Source | None = None) -> None:
        """`source_override` replaces the source in the settings."""
        self._startup = startup
        self._source_override = source_override
        self._lost_event_count = 0
        self.has_confirmed_config = False

    @property
    def exit_code(self) -> int:
        """1 if an input file was unreadable or an event was lost, otherwise 0."""
        reads_files = isinstance(self._components.snapshot.settings.source, FolderSettings | VideoSettings)
        has_unreadable_files = reads_files and self._components.capture_processor.failure_count > 0
        return 1 if has_unreadable_files or self._lost_event_count else 0

    @property
    def _is_real_time(self) -> bool:
        mode = self._components.latest_mode
        return mode is not None and mode.is_real_time

    def run(self, stop: Event, notifier: SystemdNotifier, keep_running: bool = False) -> None:
        """Run until `stop` is set or, without `keep_running`, until the source is exhausted and the outbox empty."""
        settings = self._startup.snapshot.settings
        if not self._startup.rejection:
            create_client(settings.mqtt)  # unusable credentials must fail the start, not the publisher's thread
        cv2.setNumThreads(1)  # OpenCV's worker threads spin between frames for longer than they save
        keep_running |= is_endless(settings.source)  # then no edit, such as removing `loop`, may end the service
        with ExitStack() as cleanup:
            self._start_components(cleanup)
            while not stop.is_set() and (keep_running or not self._is_finished()):
                self._run_once()
                if self._is_making_progress():
                    notifier.notify_alive(self._describe_faults())
            notifier.notify_stopping()
            self._finish_pending_work()
        self._raise_thread_failure()
        log.info(
            "%d frames, %d dropped, %d plants; %d events wait in the outbox",
            self._components.capture_processor.frame_count,
            self._components.dropped_frame_count,
            self._recorder.plant_count,
            self._store.backlog - self._lost_event_count,
        )

    def _start_components(self, cleanup: ExitStack) -> None:
        """`cleanup` closes them in reverse order, so the last events are written and published."""
        snapshot = self._startup.snapshot
        self._store = EventStore(snapshot.settings)
        cleanup.callback(self._close_store)
        self._commands = CommandQueue()
        self._status_collector = StatusCollector(self._store)
        self._publisher = Publisher(
            self._store,
            self._status_collector.get_status,
            self._commands.submit_payload,
            self._commands.record_dropped_command,
        )
        cleanup.callback(self._publisher.close)
        self._writer = cleanup.enter_context(closing(BatchWriter(self._store, self._publisher.wake)))
        self._recorder = EventRecorder(snapshot.settings, self._store.faults_at_start)
        self._event_sink = EventSink(self._recorder, self._writer, self._store)
        self._components = StationComponents(
            snapshot, self._store, self._recorder, self._event_sink, self._commands, self._source_override
        )
        cleanup.callback(self._submit_final_events)
        cleanup.callback(self._components.close)
        worker = cleanup.enter_context(closing(BackgroundWorker("reload-io")))
        self._reload_controller = ReloadController(self._startup, self._components, worker)

        self._reload_controller.start()
        self._publish_status_snapshot()
        self._publisher.start()
        server = ControlServer(snapshot.settings.state_dir, self._components.preview, self._status_collector.get_report)
        cleanup.callback(server.close)

    def _run_once(self) -> None:
        self._raise_thread_failure()
        self._execute_commands()  # a reload may process the source's queued frames, and finish the mode
        self._reload_controller.process_reloads(self._publisher.is_connected)
        try:
            capture = self._components.read_capture()
            self._execute_commands()  # before the capture, which may be the result of a later trigger
            self._process_capture(capture)
        except LeafwatchError as error:
            self._reload_controller.roll_back(error)
        if self._components.mode:
            self._components.mode.run_periodic_tasks()
        self._update_faults()
        self._publish_status_snapshot()
        self._event_sink.submit_events(block=not self._is_real_time)

    def _process_capture(self, capture: Capture | None) -> None:
        match capture:
            case Frame():
                self._components.process_capture(capture)
                self._confirm_config()
            case CaptureFailure():
                self._components.process_capture(capture)
            case CameraStateChange():
                self._process_camera_state_change(capture)
            case None if self._components.is_source_exhausted:
                self._components.stop_mode()

    def _process_camera_state_change(self, change: CameraStateChange) -> None:
        if change.fault is not None:
            self._reload_controller.check_camera_fault(change.fault)
        elif not self._components.snapshot.settings.is_stream:
            self._confirm_config()  # a triggered camera may not deliver a frame for hours
        self._components.update_camera_state(change)

    def _confirm_config(self) -> None:
        self.has_confirmed_config = True
        self._reload_controller.confirm_config()

    def _execute_commands(self) -> None:
        for entry in self._commands.pop_entries():
            try:
                self._execute_command(entry)
            except CommandRejectedError as error:
                self._commands.record_dropped_command(str(error))

    def _execute_command(self, entry: QueueEntry) -> None:
        command = entry.command
        if isinstance(command, RejectedTrigger):
            source_kind = self._components.snapshot.settings.source.kind
            failure = CaptureFailure(source_kind, command.reason, command.trigger)
            self._recorder.record_capture_failure(failure, may_defer=self._is_real_time)
        elif isinstance(command, ReplayCommand):
            self._publisher.request_replay(command)
        elif self._components.mode:
            self._components.mode.handle_command(command, entry.received_s)
        else:
            raise CommandRejectedError(NO_SOURCE_REASON)

    def _update_faults(self) -> None:
        settings_error = self._reload_controller.settings_error
        message = settings_error or "the settings in the files are in use"
        self._recorder.set_fault("settings", settings_error is not None, message)
        dropped_event_count = self._store.dropped["events"] + self._writer.dropped["events"]
        self._components.health_monitor.record_storage_state(self._store.faults, dropped_event_count)

    def _publish_status_snapshot(self) -> None:
        mode = self._components.latest_mode
        assert mode
        mode_status = mode.get_status()
        dropped_counts = {
            "frames": self._components.dropped_frame_count,
            "commands": self._commands.dropped_count,
            "events": self._writer.dropped["events"],
            "pictures": self._writer.dropped["pictures"] + self._publisher.dropped_image_count,
            **mode.get_dropped_counts(),
        }
        snapshot = StatusSnapshot(
            created_s=time.monotonic(),
            config_snapshot=self._components.snapshot,
            frame_count=self._components.capture_processor.frame_count,
            plant_count=self._recorder.plant_count,
            dropped_counts=MappingProxyType(dropped_counts),
            faults=self._recorder.active_faults,
            settings_error=self._reload_controller.settings_error,
            broker_error=self._publisher.last_error,
            patrol_id=mode_status.patrol_id,
            line=mode_status.line,
        )
        previous = self._status_collector.publish_snapshot(snapshot)
        if previous and snapshot.requires_immediate_status(previous):
            self._publisher.refresh_status()

    def _is_finished(self) -> bool:
        if not self._components.is_source_exhausted:
            return False
        self._writer.flush()
        return self._store.is_empty()

    def _is_making_progress(self) -> bool:
        """Whether the other threads are running too. A hung disk blocks both the writer and the publisher."""
        if self._components.is_source_stalled:
            return False
        now_s = time.monotonic()
        is_writer_stalled = now_s - self._writer.heartbeat_s > WRITER_STALL_TIMEOUT_S
        if is_writer_stalled and self._is_real_time:
            return True  # sorting works without the disk, and a restart would only stop the line
        return now_s - self._publisher.heartbeat_s <= PUBLISHER_STALL_TIMEOUT_S

    def _describe_faults(self) -> str:
        faults = self._recorder.active_faults
        return f"faults: {', '.join(sorted(faults))}" if faults else "inspecting"

    def _finish_pending_work(self) -> None:
        self._execute_commands()
        self._components.stop_source()
        self._execute_commands()
        self._components.stop_mode()

    def _submit_final_events(self) -> None:
        """Also runs after an error, so that each rejected trigger still gets its scene event."""
        self._execute_commands()
        self._event_sink.submit_events(block=not self._is_real_time)
        if self._components.latest_mode:
            self._publish_status_snapshot()

    def _raise_thread_failure(self) -> None:
        failure = self._publisher.failure or self._writer.failure
        if failure:
            raise failure

    def _close_store(self) -> None:
        self._lost_event_count = self._store.close()
        if self._lost_event_count:
            log.error("%d unsent events are lost, because they could not be written to disk", self._lost_event_count)
