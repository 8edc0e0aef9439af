"""Reads `groups.csv`, which names the images of one plant, leaf or day, so that they stay in one split."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from leafwatch.errors import InputError
from leafwatch_train.data.directory import ImageIndex
from leafwatch_train.data.formats.validation import read_text
from leafwatch_train.data.input_errors import attribute_errors

DELIMITERS = ",;\t"


class _Row(NamedTuple):
    line_number: int
    file: str
    group: str


def read_groups(root: Path, image_paths: Sequence[Path]) -> dict[Path, str]:
    """Return each listed image's group; empty without `groups.csv`. Rows of missing images are ignored."""
    csv_path = next((path for path in root.iterdir() if path.name.lower() == "groups.csv"), None)
    if not csv_path:
        return {}
    by_relative_path = {path.relative_to(root).as_posix().casefold(): path for path in image_paths}
    groups: dict[Path, str] = {}
    with attribute_errors(csv_path):
        rows = _parse_rows(read_text(csv_path))
        # A row with a stale or partial path can only refer to an image that no other row names exactly.
        exact_matches = {by_relative_path.get(row.file.casefold()) for row in rows}
        fallback_index = ImageIndex(path for path in image_paths if path not in exact_matches)
        for row in rows:
            with attribute_errors(f"line {row.line_number}"):
                image_path = by_relative_path.get(row.file.casefold()) or fallback_index.find_image(row.file, csv_path)
                if image_path and row.group and groups.setdefault(image_path, row.group) != row.group:
                    raise InputError(f"{row.file} is in both '{groups[image_path]}' and '{row.group}'")
        if not groups:
            raise InputError("no row assigns a group to an image in this directory")
    return groups


def _parse_rows(text: str) -> list[_Row]:
    """The header row determines the delimiter and the first line of the table."""
    for delimiter in DELIMITERS:
        try:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            table = [[cell.strip() for cell in cells] for cells in reader]
        except csv.Error as error:
            raise InputError(f"not CSV: {error}") from error
        for header_index, cells in enumerate(table):
            header = [cell.casefold() for cell in cells]
            if "file" in header and "group" in header:
                return _extract_rows(table, header_index, header.index("file"), header.index("group"))
    raise InputError("expected a header with the columns 'file' and 'group'")


def _extract_rows(table: Sequence[Sequence[str]], header_index: int, file_column: int, group_column: int) -> list[_Row]:
    rows = []
    for line_number, cells in enumerate(table[header_index + 1 :], start=header_index + 2):
        if len(cells) > max(file_column, group_column):
            file = cells[file_column].replace("\\", "/").removeprefix("./")
            group = " ".join(cells[group_column].casefold().split())
            rows.append(_Row(line_number, file, group))
    return rows
