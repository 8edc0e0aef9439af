"""`leafwatch check`."""

import json
from pathlib import Path

from leafwatch.diagnostics.checks import CheckResult, check_station
from leafwatch.errors import escape_unprintable

CONFIGURATION_PARTS = frozenset({"settings", "models"})


def print_check_results(settings_path: Path, as_json: bool) -> int:
    """Return the exit code: 2 if the settings or the models failed, 1 if another part did, otherwise 0."""
    failed_parts = set()
    for result in check_station(settings_path):
        if result.state == "failed":
            failed_parts.add(result.part)
        print(json.dumps(result.to_dict()) if as_json else _format_result(result), flush=True)
    if failed_parts & CONFIGURATION_PARTS:
        return 2
    return 1 if failed_parts else 0


def _format_result(result: CheckResult) -> str:
    prefix = f"{result.state:8} {result.part:9} "
    lines = result.description.splitlines()
    if result.advice:
        lines.append(result.advice)
    separator = "\n" + " " * len(prefix)
    return prefix + separator.join(map(escape_unprintable, lines))
