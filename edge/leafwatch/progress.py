"""Progress reporting on standard error: a bar on a terminal, otherwise a periodic log line."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

LOG_INTERVAL_S = 10.0

log = logging.getLogger(__name__)


def track_progress[Item](items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    """Yield `items` while reporting progress. An item that is None is yielded but not counted."""
    if sys.stderr.isatty():
        yield from _track_with_bar(items, description, total)
    else:
        yield from _track_with_log(items, description, total)


def _track_with_bar[Item](items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True, soft_wrap=True)
    # Standard output scrolls above the bar on a terminal, but must not be redirected away from a pipe.
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task_id = bar.add_task(description, total=total)
        for item in items:
            yield item
            bar.advance(task_id, 0 if item is None else 1)


def _track_with_log[Item](items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    start_s = time.monotonic()
    last_log_s = start_s
    completed_count = 0
    for item in items:
        yield item
        if item is not None:
            completed_count += 1
        now_s = time.monotonic()
        if not completed_count or now_s - last_log_s < LOG_INTERVAL_S:
            continue
        last_log_s = now_s
        if total:
            remaining_s = (now_s - start_s) * (total - completed_count) / completed_count
            log.info("%s: %d of %d, %.0f s left", description, completed_count, total, remaining_s)
        else:
            log.info("%s: %d", description, completed_count)
