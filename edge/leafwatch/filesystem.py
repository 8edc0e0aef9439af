"""The location of persistent state, and file writes that are atomic across a power loss."""

import os
from contextlib import suppress
from pathlib import Path


def get_state_home() -> Path:
    """Return the systemd unit's state directory, or else `leafwatch` in the user's XDG state directory."""
    unit_directory = os.environ.get("STATE_DIRECTORY", "").split(":")[0]
    if unit_directory:
        return Path(unit_directory)
    # Path.expanduser would raise for a user without a home directory.
    xdg_state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(xdg_state_home, "leafwatch")


def write_atomically(path: Path, content: bytes, template_stat: os.stat_result | None = None) -> None:
    """Replace `path` with `content` and sync it to disk. The owner and permissions are copied from `template_stat`."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with temporary_path.open("wb") as file:
            if template_stat:
                os.fchmod(file.fileno(), template_stat.st_mode & 0o777)
                with suppress(PermissionError):
                    os.fchown(file.fileno(), template_stat.st_uid, template_stat.st_gid)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_directory(path.parent)


def _sync_directory(directory: Path) -> None:
    file_descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(file_descriptor)
    finally:
        os.close(file_descriptor)
