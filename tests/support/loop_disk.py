"""A small ext4 file system on a loop device, which can fill up or lose power. Mounting it requires root."""

import fcntl
import os
import struct
import subprocess
from contextlib import suppress

EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2


def can_mount():
    return os.geteuid() == 0 and os.access("/dev/loop-control", os.W_OK)


class LoopDisk:
    def __init__(self, directory, size_mb):
        self.image_path = directory / "disk.img"
        self.root = directory / "disk"
        self.root.mkdir()
        self._filler_path = self.root / "filler"
        with self.image_path.open("wb") as image:
            image.truncate(size_mb * 2**20)
        subprocess.run(["/usr/sbin/mkfs.ext4", "-q", "-m0", "-b4096", "-I256", self.image_path], check=True)
        self.mount()

    def mount(self):
        subprocess.run(["mount", "-o", "loop", self.image_path, self.root], check=True)

    def unmount(self):
        subprocess.run(["umount", self.root], check=True)

    def cut_power(self):
        """Shut the file system down, so that unsynced writes are missing after the next mount."""
        descriptor = os.open(self.root, os.O_RDONLY)
        fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
        os.close(descriptor)

    def fill(self):
        with self._filler_path.open("ab", buffering=0) as filler:
            for chunk_size in (2**20, 4096):
                with suppress(OSError):
                    while filler.write(bytes(chunk_size)):
                        pass
                os.fsync(filler.fileno())

    def empty(self):
        """Undo `fill`."""
        self._filler_path.unlink()
