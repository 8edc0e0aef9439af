"""Turns failures to read a dataset's files into `InputError`s that name the files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leafwatch.errors import InputError

MAX_LISTED_ERRORS = 10


@contextmanager
def attribute_errors(location: Path | str) -> Iterator[None]:
    """Re-raise a read or parse error as an `InputError` whose message starts with `location`."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{location}: {error} is missing") from error
    except UnicodeError as error:
        raise InputError(f"{location}: not UTF-8 text; save it as UTF-8") from error
    except (InputError, OSError, ValueError, TypeError, SyntaxError, RecursionError) as error:
        raise InputError(f"{location}: {getattr(error, 'strerror', None) or error}") from error


class ErrorCollector:
    """Collects the `InputError`s of many files, so that one run reports them together."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def add_error(self, message: str) -> None:
        self._messages.append(message)

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add_error(str(error))

    def raise_collected(self) -> None:
        lines = self._messages[:MAX_LISTED_ERRORS]
        omitted_count = len(self._messages) - len(lines)
        if omitted_count:
            lines.append(f"and {omitted_count} more")
        if lines:
            raise InputError("\n".join(lines))
