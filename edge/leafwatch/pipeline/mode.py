"""The interface between the station's loop and its three modes: plain, patrol and sorting."""

from dataclasses import dataclass
from typing import Protocol

from leafwatch.capture.source import CaptureFailure, Frame, Trigger
from leafwatch.codes import QualityIssue
from leafwatch.messages.commands import HarvestCommand, PatrolCommand
from leafwatch.messages.events import LineStatus
from leafwatch.pipeline.config_snapshot import ConfigSnapshot


@dataclass(frozen=True)
class ModeStatus:
    """The fields of the status message that depend on the mode."""

    patrol_id: str | None = None
    line: LineStatus | None = None


class StationMode(Protocol):
    """Turns captures into events. Methods run on the main thread unless their docstring says otherwise."""

    @property
    def is_real_time(self) -> bool:
        """Whether results have a deadline, so that the main thread must never wait for the disk."""

    def reconfigure(self, snapshot: ConfigSnapshot) -> None:
        """Switch to `snapshot` between two frames, without reporting the plants in view again."""

    def process_still(self, frame: Frame) -> QualityIssue | None:
        """Inspect a corrected still frame. Return why it is unusable, or None."""

    def process_stream_frame(self, frame: Frame) -> QualityIssue | None:
        """Correct and inspect a raw frame of a stream. Return why it is unusable, or None."""

    def process_capture_failure(self, failure: CaptureFailure) -> None: ...

    def set_camera_ready(self, is_ready: bool) -> None: ...

    def run_periodic_tasks(self) -> None:
        """Called after each capture, and five times a second while there is none."""

    def submit_trigger(self, trigger: Trigger) -> None:
        """Request one frame, or raise `CommandRejectedError`. Runs on the network thread."""

    def handle_command(self, command: PatrolCommand | HarvestCommand, received_s: float) -> None:
        """Accept a command that arrived at the monotonic time `received_s`, or raise `CommandRejectedError`."""

    def get_status(self) -> ModeStatus:
        """Safe on any thread."""

    def get_dropped_counts(self) -> dict[str, int]:
        """Return the mode's entries of `dropped` in the status message. Safe on any thread."""

    def finish(self, source_exhausted: bool) -> None:
        """Record all pending results. `source_exhausted` is False on a stop or a reload."""

    def close(self) -> None:
        """Release threads and sockets. Also called after an error, without `finish`."""
