"""CSV formatting that prevents spreadsheet formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo

# A spreadsheet that splits at semicolons or tabs also starts a cell after those characters.
FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")

CsvRow = Sequence[object]


def format_csv(rows: Iterable[CsvRow], timezone: tzinfo | None = UTC) -> str:
    """Write datetimes in `timezone` (None is local time), and prefix formula-like text with an apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in rows:
        writer.writerow(_format_cell(value, timezone) for value in row)
    return buffer.getvalue()


def _format_cell(value: object, timezone: tzinfo | None) -> object:
    if isinstance(value, datetime):
        return value.astimezone(timezone).isoformat(timespec="seconds")
    if isinstance(value, str):
        return FORMULA_START.sub(r"\1'", value)
    return value
