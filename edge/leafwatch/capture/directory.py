"""A source that reads the image files of a directory, each as an independent scene."""

from collections.abc import Generator
from pathlib import Path
from threading import Event

from leafwatch.capture.source import Capture, CaptureFailure, Frame, Source, yield_idle_ticks
from leafwatch.errors import InputError
from leafwatch.image_io import list_images, read_photo
from leafwatch.settings.schema import FolderSettings


class DirectorySource(Source):
    def __init__(self, settings: FolderSettings) -> None:
        self._settings = settings
        self._image_paths = list_images(settings.path)
        if not self._image_paths:
            raise InputError(f"{settings.path}: no JPEG, PNG, TIFF or BMP images in this directory")
        self.capture_count = None if settings.loop else len(self._image_paths)

    def read_captures(self, stop: Event) -> Generator[Capture | None]:
        while True:
            for path in self._image_paths:
                yield from yield_idle_ticks(stop, self._settings.interval_s)
                if stop.is_set():
                    return
                yield self._read_file(path)
            if not self._settings.loop:
                return

    def _read_file(self, path: Path) -> Frame | CaptureFailure:
        # A file name that is not valid UTF-8 cannot be serialized as JSON.
        name = bytes(path.relative_to(self._settings.path)).decode(errors="replace")
        try:
            return Frame(read_photo(path), name, is_still=True)
        except InputError as error:
            return CaptureFailure(name, str(error))
