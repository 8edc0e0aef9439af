"""Writes calibration results into the user's YAML files, preserving their comments and keeping a backup."""

import io
import itertools
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver

from leafwatch.errors import LeafwatchError
from leafwatch.filesystem import write_atomically
from leafwatch.settings.profiles import BUNDLED_CALIBRATION_DIRECTORY, find_profile
from leafwatch.settings.schema import Settings

NEW_PROFILE_HEADER = b"# Measured by `leafwatch calibrate`.\n"


class _StringResolver(VersionedResolver):
    """Reads scalars as strings, as the settings loader does, so that `station: True` is not rewritten as `true`."""

    def add_version_implicit_resolver(self, version: Any, tag: Any, regexp: Any, first: Any) -> None:
        if str(tag).endswith(":null"):
            super().add_version_implicit_resolver(version, tag, regexp, first)


def write_light_profile(settings_path: Path, settings: Settings, values: Mapping[str, Any]) -> list[str]:
    """Merge `values` into the station's light profile, and return one message per file written.

    If the station has no profile or a bundled one, create a profile and select it in `settings_path`.
    """
    profile_name = settings.light.profile
    profile_path = find_profile(profile_name, "lights", settings.calibration_dir) if profile_name else None
    if profile_path and BUNDLED_CALIBRATION_DIRECTORY not in profile_path.parents:
        return [update_yaml_file(profile_path, values)]
    bundled_values = YAML().load(profile_path) if profile_path else {}
    directory = settings.calibration_dir / "lights"
    new_name = _find_unused_profile_name(directory, settings.station or settings_path.stem)
    new_path = directory / f"{new_name}.yaml"
    directory.mkdir(parents=True, exist_ok=True)
    write_atomically(new_path, NEW_PROFILE_HEADER + _dump_new_document({**bundled_values, **values}))
    return [f"wrote {new_path}", update_yaml_file(settings_path, {"light": {"profile": new_name}})]


def _find_unused_profile_name(directory: Path, base_name: str) -> str:
    """Stations may share `directory`, but each has its own camera, so an existing profile is never reused."""
    name = base_name
    suffix_numbers = itertools.count(2)
    while (directory / f"{name}.yaml").exists() or (directory / f"{name}.yml").exists():
        name = f"{base_name}-{next(suffix_numbers)}"
    return name


def update_yaml_file(path: Path, values: Mapping[str, Any]) -> str:
    """Back up `path`, merge `values` into it, and return a message that names both files."""
    path = path.resolve()  # replace the target of a symlink, not the symlink
    old_content = path.read_bytes()
    file_stat = path.stat()
    try:
        new_content = _update_document(old_content, values)
    except YAMLError as error:
        raise LeafwatchError(f"{path} cannot be rewritten; set these values manually: {dict(values)}") from error
    timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3]  # to the millisecond
    backup_path = path.with_name(f"{path.name}.{timestamp}Z.bak")
    write_atomically(backup_path, old_content, file_stat)
    write_atomically(path, new_content, file_stat)
    return f"wrote {path}; the backup is {backup_path.name}"


def _dump_new_document(values: Mapping[str, Any]) -> bytes:
    return _update_document(b"{}", values, use_block_style=True)


def _update_document(content: bytes, values: Mapping[str, Any], use_block_style: bool = False) -> bytes:
    yaml = YAML()
    yaml.Resolver = _StringResolver
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(io.BytesIO(content))
    if document is None:  # the file has only comments, which ruamel.yaml would discard
        return content + b"\n" + _dump_new_document(values)
    if use_block_style:
        document.fa.set_block_style()
    _merge_values(document, values)
    output = io.BytesIO()
    yaml.dump(document, output)
    return output.getvalue()


def _merge_values(mapping: CommentedMap, values: Mapping[str, Any]) -> None:
    """Merge recursively, skipping None. Lists are matrices, and are written one row per line."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            if not isinstance(mapping.get(key), CommentedMap):
                mapping[key] = CommentedMap()
            _merge_values(mapping[key], value)
        elif isinstance(value, list | tuple):
            mapping[key] = [_make_flow_sequence(row) for row in value]
        elif value is not None:
            mapping[key] = value if isinstance(value, str) else f"{value:.10g}"


def _make_flow_sequence(row: list[float]) -> CommentedSeq:
    sequence = CommentedSeq(map(str, row))
    sequence.fa.set_flow_style()
    return sequence
