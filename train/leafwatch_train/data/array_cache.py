"""Stores decoded images on disk, so that memory use does not grow with the dataset."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from leafwatch.geometry import Image

ALIGNMENT_BYTES = 8


class _ArrayLocation(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class MemmapArrayCache:
    """Add all arrays before the first read. The file is unlinked, so even a killed process leaves nothing behind."""

    def __init__(self, directory: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._locations: list[_ArrayLocation] = []
        self._memory_map: Image | None = None

    def add_array(self, array: Image) -> int:
        """Return the key with which to read `array`."""
        self._locations.append(_ArrayLocation(self._file.tell(), array.shape, array.dtype))
        padding = bytes(-array.nbytes % ALIGNMENT_BYTES)
        self._file.write(array.tobytes() + padding)
        return len(self._locations) - 1

    def __getitem__(self, key: int) -> Image:
        if self._memory_map is None:
            self._file.flush()
            self._memory_map = np.memmap(self._file, mode="c")
        location = self._locations[key]
        return np.ndarray(location.shape, location.dtype, self._memory_map, location.offset)
