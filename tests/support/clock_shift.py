"""Shifts the wall clock of a child process, through the preloaded library clockshift.c."""

import subprocess
import time
from pathlib import Path

import numpy as np


class ShiftedClock:
    """A process started with `environment` follows each change at once. Its monotonic clock is unaffected."""

    def __init__(self, directory):
        library_path = directory / "clockshift.so"
        source_path = Path(__file__).with_name("clockshift.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library_path, source_path], check=True)
        offset_path = directory / "clockshift"
        self._offset_s = np.memmap(offset_path, np.int64, "w+", shape=1)
        self.environment = {"LD_PRELOAD": str(library_path), "CLOCKSHIFT_FILE": str(offset_path)}

    def set_offset(self, offset_s):
        self._offset_s[0] = offset_s

    def set_time(self, current_time):
        self.set_offset(round(current_time.timestamp() - time.time()))
