"""Creates the `StationMode` that the settings select."""

from collections.abc import Callable, Mapping

from leafwatch.capture.source import Source
from leafwatch.messages.events import Fault
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.pipeline.mode import StationMode
from leafwatch.pipeline.plain_mode import PlainMode
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.schema import CameraSettings, StationSettings


def get_mode_key(settings: StationSettings) -> object:
    """Return the settings that a running mode cannot change. A different key requires a new mode."""
    if settings.line:
        return "sorting", settings.line.modbus, settings.line.numbering
    if settings.patrol:
        position = settings.patrol.position
        if position is None:
            return ("patrol",)
        return "patrol", position, position.mqtt or settings.mqtt, settings.patrol.camera
    return ("plain",)


def create_mode(
    source: Source, snapshot: ConfigSnapshot, recorder: EventRecorder, load_state: Callable[[], Mapping[str, str]]
) -> StationMode:
    settings = snapshot.settings
    _clear_inapplicable_faults(settings, recorder)
    if settings.line:
        from leafwatch.sorting.mode import SortingMode  # pymodbus is slow to import

        return SortingMode(source, snapshot, recorder)
    if settings.patrol:
        from leafwatch.patrol.mode import PatrolMode

        return PatrolMode(source, snapshot, recorder, load_state)
    return PlainMode(source, snapshot, recorder)


def _clear_inapplicable_faults(settings: StationSettings, recorder: EventRecorder) -> None:
    """A fault raised under earlier settings would otherwise never be cleared."""
    is_applicable: dict[Fault, bool] = {
        "position": settings.patrol is not None,
        "plc": settings.line is not None and settings.line.modbus is not None,
        "reject_run": settings.line is not None,
        "camera": isinstance(settings.source, CameraSettings),
    }
    for fault, applies in is_applicable.items():
        if not applies:
            recorder.set_fault(fault, False, "this condition does not apply to the current settings")
