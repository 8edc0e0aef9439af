"""Inspects hydroponic lettuce. `Inspector().inspect` is the entry point for image files and RGB arrays."""

from typing import TYPE_CHECKING

from leafwatch.errors import InputError, LeafwatchError, SettingsError

if TYPE_CHECKING:
    from leafwatch.image_io import read_photo
    from leafwatch.inspector import Inspector, Result

__all__ = ["InputError", "Inspector", "LeafwatchError", "Result", "SettingsError", "read_photo"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `leafwatch --help` does not wait for OpenCV and onnxruntime.
    if name not in __all__:
        raise AttributeError(f"module 'leafwatch' has no attribute '{name}'")
    from leafwatch import inspector

    return getattr(inspector, name)
