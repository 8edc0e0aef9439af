"""Access to a camera's GenICam features, with validation and rollback."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from genicam import genapi

from leafwatch.errors import SettingsError, format_suggestion

log = logging.getLogger(__name__)


class NodeMap:
    """Wraps a GenApi node map. Cameras differ in their features and feature names, so each one is probed."""

    def __init__(self, genapi_node_map: Any) -> None:
        self._nodes = genapi_node_map
        self._undo_log: list[tuple[Any, str]] | None = None

    @contextmanager
    def open_transaction(self, commit: bool) -> Iterator[None]:
        """Roll back the values set inside the block, unless `commit` is true and the block raises no exception."""
        undo_log: list[tuple[Any, str]] = []
        self._undo_log = undo_log
        try:
            yield
            if commit:
                undo_log.clear()
        finally:
            self._undo_log = None
            for node, previous_value in reversed(undo_log):
                node.from_string(previous_value)

    def has_feature(self, name: str) -> bool:
        return hasattr(self._nodes, name) and genapi.is_available(self._nodes.get_node(name))

    def find_feature_name(self, aliases: tuple[str, ...]) -> str | None:
        """Return the first of `aliases` that the camera has."""
        return next(filter(self.has_feature, aliases), None)

    def get_node(self, name: str) -> Any:
        """Raises `SettingsError` if the camera does not have the feature."""
        if not self.has_feature(name):
            feature_names = [node.node.name for node in self._nodes.nodes if node.node.is_feature()]
            raise SettingsError(f"the camera has no feature {name}; {format_suggestion(name, feature_names)}")
        return self._nodes.get_node(name)

    def set_value(self, name: str, value: str | float) -> None:
        """Raises `SettingsError` if the feature is missing or read-only, or `value` is invalid."""
        node = self.get_node(name)
        if isinstance(node, genapi.IEnumeration) and value not in node.symbolics:
            suggestion = format_suggestion(str(value), node.symbolics)
            raise SettingsError(f"the camera's {name} cannot be '{value}'; {suggestion}")
        if not genapi.is_writable(node):
            if node.to_string() == value:
                return
            raise SettingsError(f"the camera's {name} is read-only")
        previous_value = node.to_string() if self._undo_log is not None and genapi.is_readable(node) else None
        try:
            node.from_string(value if isinstance(value, str) else f"{value:.10g}")
        except (genapi.OutOfRangeException, genapi.InvalidArgumentException) as error:
            valid_range = f"; expected {node.min:g} to {node.max:g}" if hasattr(node, "min") else ""
            raise SettingsError(f"the camera's {name} cannot be '{value}'{valid_range}") from error
        if self._undo_log is not None and previous_value is not None:
            self._undo_log.append((node, previous_value))

    def set_if_supported(self, name: str, *candidate_values: str) -> bool:
        """Set the first of `candidate_values` that the camera supports, and return whether one was set."""
        if not self.has_feature(name):
            return False
        node = self.get_node(name)
        if not genapi.is_writable(node):
            return False
        for value in candidate_values:
            if not isinstance(node, genapi.IEnumeration) or value in node.symbolics:
                self.set_value(name, value)
                return True
        return False

    def set_or_warn(self, aliases: tuple[str, ...], value: str | float) -> None:
        """Set the first of `aliases` that the camera has, or log a warning if it has none."""
        name = self.find_feature_name(aliases)
        if name:
            self.set_value(name, value)
        else:
            log.warning("the camera has no feature %s, so the value %s is not applied", aliases[0], value)
