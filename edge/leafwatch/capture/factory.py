"""Creates the source that a station's settings describe."""

from leafwatch.capture.directory import DirectorySource
from leafwatch.capture.simulated import SimulatedSource
from leafwatch.capture.source import Source
from leafwatch.capture.video import VideoSource
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.schema import FolderSettings, SimulatorSettings, VideoSettings


def create_source(config: StationConfig) -> Source:
    """A camera is not connected until the first capture is read."""
    source_settings = config.settings.source
    match source_settings:
        case FolderSettings():
            return DirectorySource(source_settings)
        case VideoSettings():
            return VideoSource(source_settings)
        case SimulatorSettings():
            return SimulatedSource(source_settings)
        case _:
            from leafwatch.capture.genicam.source import CameraSource  # harvesters is slow to import

            return CameraSource(source_settings, config)
